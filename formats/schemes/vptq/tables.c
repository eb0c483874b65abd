#include "formats/schemes/vptq/tables.h"

#include "kernels/numbers.h"

#define NO_PLACE UINT32_MAX

static uint64_t table_bytes(const VptqLayer *layer, VptqPart part)
{
    const Array *array = layer->parts[part];
    if (part == VPTQ_PERMUTATION)
        return round_up(layer->columns, GATHER_STEP) * sizeof(uint32_t);
    if (!array)
        return 0;
    return part == VPTQ_CENTROIDS ? array->span.bytes : size_mul(shape_elements(&array->shape), sizeof(float));
}

uint64_t vptq_tables_bytes(const VptqLayer *layer)
{
    static const VptqPart converted[] = {VPTQ_RESIDUAL_CENTROIDS, VPTQ_OUTLIER_CENTROIDS, VPTQ_PERMUTATION, VPTQ_SCALES,
                                         VPTQ_SHIFTS};
    uint64_t bytes = table_bytes(layer, VPTQ_CENTROIDS);
    for (size_t i = 0; i < COUNT_OF(converted); i++) {
        const Array *array = layer->parts[converted[i]];
        bytes = size_add(bytes, size_add(table_bytes(layer, converted[i]), array ? array->span.bytes : 0));
    }
    return bytes;
}

static const Array *part_of(const Decode *decode, uint64_t part)
{
    return ((const VptqLayer *)decode->tensor->layout)->parts[part];
}

static bool fill_stored(Decode *decode, uint64_t part, void *table)
{
    const Span span = part_of(decode, part)->span;
    return span_read(span, 0, table, span.bytes, decode->err);
}

static bool fill_floats(Decode *decode, uint64_t part, void *table)
{
    const Array *array = part_of(decode, part);
    const uint8_t *stored = decode_read(decode, array->span, 0, array->span.bytes);
    if (!stored)
        return false;
    SIMD_PICK(float_kernels, decode->simd)
        ->widen((FloatFormat)array->type, stored, shape_elements(&array->shape), table);
    return true;
}

/* Stored column p goes to column perm[p]. A 16-bit entry is unsigned, whatever its dtype says. */
static bool invert(Decode *decode, const Array *permutation, uint32_t *order)
{
    const uint64_t columns = permutation->shape.dims[0];
    const uint8_t *stored = decode_read(decode, permutation->span, 0, permutation->span.bytes);
    if (!stored)
        return false;
    memset(order, 0xff, columns * sizeof *order);
    for (uint32_t place = 0; place < columns; place++) {
        const int64_t column = permutation->type == TYPE_I64 ? LOAD(int64_t, stored + place * sizeof(int64_t))
                                                             : LOAD(uint16_t, stored + place * sizeof(uint16_t));
        if ((uint64_t)column >= columns)
            return fail(decode->err, "%s has %" PRId64 " at %" PRIu32 "; expected a column from 0 to %" PRIu64,
                        permutation->name, column, place, columns - 1);
        if (order[column] != NO_PLACE)
            return fail(decode->err,
                        "%s has %" PRId64 " at both %" PRIu32 " and %" PRIu32 "; expected each column once",
                        permutation->name, column, order[column], place);
        order[column] = place;
    }
    return true;
}

static bool fill_order(Decode *decode, uint64_t part, void *table)
{
    const VptqLayer *layer = decode->tensor->layout;
    uint32_t *order = table;
    for (uint32_t column = 0; column < round_up(layer->columns, GATHER_STEP); column++)
        order[column] = column < layer->columns ? column : 0;
    return !layer->parts[part] || invert(decode, layer->parts[part], order);
}

static const void *load(Decode *decode, VptqPart part, TableFill *fill)
{
    const VptqLayer *layer = decode->tensor->layout;
    return decode_table(decode, part, table_bytes(layer, part), fill);
}

static bool load_floats(Decode *decode, VptqPart part, const float **out)
{
    if (!part_of(decode, part))
        return true;
    *out = load(decode, part, fill_floats);
    return *out;
}

bool vptq_tables_load(Decode *decode, VptqTables *tables)
{
    *tables = (VptqTables){0};
    tables->order = load(decode, VPTQ_PERMUTATION, fill_order);
    if (!tables->order)
        return false;
    tables->centroids = load(decode, VPTQ_CENTROIDS, fill_stored);
    if (!tables->centroids)
        return false;
    if (!load_floats(decode, VPTQ_RESIDUAL_CENTROIDS, &tables->residuals))
        return false;
    if (!load_floats(decode, VPTQ_OUTLIER_CENTROIDS, &tables->outliers))
        return false;
    return load_floats(decode, VPTQ_SCALES, &tables->scales) && load_floats(decode, VPTQ_SHIFTS, &tables->shifts);
}
