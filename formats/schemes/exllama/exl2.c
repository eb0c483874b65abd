/* EXL2. Columns are sorted, and cut into G groups that each have a width. With R padded to 32, a module has:
 *
 *   q_weight     I32 [L, R]      each column is a bit stream for each group
 *   q_groups     I16 [2 * G]     for each group, its width and its first line in q_weight
 *   q_invperm    I32 [C]         the sorted position of each column
 *   q_scale      I32 [G, R / 8]  nibbles n
 *   q_scale_max  F16 [G]         a scale is (n + 1)^2 * (q_scale_max / 256), each step rounded to a half float */
#include <string.h>

#include "base/scope.h"
#include "base/text.h"
#include "formats/codecs/tiled.h"
#include "formats/schemes/exllama/originals.h"
#include "kernels/exllama.h"
#include "kernels/numbers.h"

enum { ROW_STEP = 32, MAX_GROUPS = 1 << 16, MAX_COLUMNS = 1 << 24 };

typedef struct {
    Array groups, order, maxima;
    uint64_t lines;
} Exl2;

typedef struct {
    uint32_t bits, first_line, first_column;
} Group;

static uint64_t group_count(const Exl2 *exl2)
{
    return exl2->maxima.shape.dims[0];
}

static bool parse_groups(const Exl2 *exl2, Group *groups, Error *err)
{
    const uint64_t count = group_count(exl2);
    AUTO_FREE uint16_t *stored = malloc(exl2->groups.span.bytes);
    if (!stored)
        return fail_memory(err);
    if (!span_read(exl2->groups.span, 0, stored, exl2->groups.span.bytes, err))
        return false;
    uint64_t columns = 0;
    for (uint64_t i = 0; i < count; i++) {
        const uint64_t bits = stored[2 * i];
        const uint64_t first = stored[2 * i + 1];
        const uint64_t end = i + 1 < count ? stored[2 * i + 3] : exl2->lines;
        const bool is_known_width = bits >= 2 && bits <= 8 && bits != 7;
        const bool is_in_order = (i > 0 || first == 0) && first < end;
        if (!is_known_width || !is_in_order || (end - first) * 32 % bits)
            return array_fail(&exl2->groups, err,
                              "group %" PRIu64 " has %" PRIu64 " bits in lines %" PRIu64 " to %" PRIu64
                              "; expected whole codes of 2 to 6 or 8 bits, after the group before",
                              i, bits, first, end);
        groups[i] = (Group){.bits = (uint32_t)bits, .first_line = (uint32_t)first, .first_column = (uint32_t)columns};
        columns += (end - first) * 32 / bits;
    }
    if (columns != exl2->order.shape.dims[0])
        return array_fail(&exl2->groups, err, "its groups have %" PRIu64 " columns; expected %" PRIu64, columns,
                          exl2->order.shape.dims[0]);
    return true;
}

/* The caller frees the result. */
static Group *read_groups(const Exl2 *exl2, Error *err)
{
    Group *groups = malloc(group_count(exl2) * sizeof *groups);
    if (!groups)
        return as_null(fail_memory(err));
    if (parse_groups(exl2, groups, err))
        return groups;
    free(groups);
    return NULL;
}

/* Finds the group that holds a sorted position, by binary search. */
static uint64_t find_group(const Group *groups, uint64_t count, uint32_t position)
{
    uint64_t low = 0;
    for (uint64_t step = MAX_GROUPS / 2; step; step /= 2) {
        const bool is_further = low + step < count && groups[low + step].first_column <= position;
        low += is_further ? step : 0;
    }
    return low;
}

static void round_to_halves(SimdLevel simd, float *values, size_t count)
{
    for (size_t done = 0; done < count; done += DECODE_CHUNK) {
        uint8_t halves[2 * DECODE_CHUNK + KERNEL_OVERREAD];
        SIMD_PICK(float_kernels, simd)->narrow(FLOAT_F16, values + done, min_u64(count - done, DECODE_CHUNK), halves);
        SIMD_PICK(float_kernels, simd)->widen(FLOAT_F16, halves, min_u64(count - done, DECODE_CHUNK), values + done);
    }
}

/* The table has an Exl2Column for each column, up to a multiple of 8, and then the factor of each group. */
static uint64_t factors_offset(const Tiled *layout)
{
    return round_up(layout->columns, 8) * sizeof(Exl2Column);
}

static bool fill_table(Decode *decode, uint64_t index, void *table)
{
    (void)index;
    const Tiled *layout = decode->tensor->layout;
    const Exl2 *exl2 = layout->context;
    Exl2Column *columns = table;
    float *factors = (float *)((uint8_t *)table + factors_offset(layout));
    /* The positions are read into the end of the columns' memory. No column overwrites one that is still needed. */
    uint8_t *positions = (uint8_t *)factors - exl2->order.span.bytes;
    AUTO_FREE Group *groups = read_groups(exl2, decode->err);
    if (!groups || !span_read(exl2->order.span, 0, positions, exl2->order.span.bytes, decode->err))
        return false;
    if (!array_read_floats(&exl2->maxima, group_count(exl2), factors, decode->err))
        return false;
    for (uint64_t i = 0; i < group_count(exl2); i++)
        factors[i] /= 256;
    round_to_halves(decode->simd, factors, group_count(exl2));
    for (uint64_t i = 0; i < round_up(layout->columns, 8); i++) {
        const uint32_t position = i < layout->columns ? LOAD(uint32_t, positions + i * sizeof position) : 0;
        if (position >= layout->columns)
            return array_fail(&exl2->order, decode->err, "element %" PRIu64 " is %" PRId32 "; expected 0 to %" PRIu64,
                              i, (int32_t)position, layout->columns - 1);
        const uint64_t number = find_group(groups, group_count(exl2), position);
        const Group group = groups[number];
        columns[i] = (Exl2Column){
            .position = 32 * group.first_line + (position - group.first_column) * group.bits,
            .group = (uint16_t)number,
            .bits = (uint16_t)group.bits,
        };
    }
    return true;
}

static void prepare(const LoadedTile *tile)
{
    static const float squares[16] = {1, 4, 9, 16, 25, 36, 49, 64, 81, 100, 121, 144, 169, 196, 225, 256};
    const uint64_t count = group_count(tile->layout->context) * TILE_ROWS;
    const float *factors = (const float *)((const uint8_t *)tile->table + factors_offset(tile->layout));
    float *scales = tile->scratch;
    uint8_t *codes = (uint8_t *)(scales + count);
    SIMD_PICK(code_kernels, tile->simd)->unpack(tile->parts[1], 4, PACK_LOW_FIRST, count, codes);
    const Scaling scaling = {
        .kind = CODE_TABLE, .formula = FORMULA_SCALE, .table = squares, .group = TILE_ROWS, .scales = factors};
    SIMD_PICK(code_kernels, tile->simd)->scale(&scaling, codes, count, scales);
    round_to_halves(tile->simd, scales, count);
}

static void decode_tile(const LoadedTile *tile, uint64_t first_column, const TileOutput *out)
{
    const Exl2Tile parts = {.words = tile->parts[0], .columns = tile->table, .scales = tile->scratch};
    SIMD_PICK(exllama_kernels, tile->simd)->columns(&parts, first_column, out);
}

static bool add_module(const Quantized *quantized, const char *module, const Array *found, void *originals)
{
    (void)found;
    static const TileCodec codec = {.fill_table = fill_table, .prepare = prepare, .decode = decode_tile};
    Error *err = quantized->err;
    Matrix matrix = {.quantized = quantized, .stem = module};
    const Array *codes = matrix_take_rank(&matrix, ".q_weight", TYPE_BIT(TYPE_I32), 2);
    if (!codes)
        return false;
    const Array *order = matrix_take_rank(&matrix, ".q_invperm", TYPE_BIT(TYPE_I32), 1);
    if (!order)
        return false;
    const Array *maxima = matrix_take_rank(&matrix, ".q_scale_max", TYPE_BIT(TYPE_F16), 1);
    if (!maxima)
        return false;
    const uint64_t lines = codes->shape.dims[0];
    const uint64_t rows = codes->shape.dims[1];
    const uint64_t count = maxima->shape.dims[0];
    const uint64_t columns = order->shape.dims[0];
    if (rows % 8 || count > MAX_GROUPS || columns > MAX_COLUMNS)
        return array_fail(codes, err,
                          "it has %" PRIu64 " outputs, %" PRIu64 " inputs and %" PRIu64
                          " groups; expected a multiple of 8, at most %d and at most %d",
                          rows, columns, count, MAX_COLUMNS, MAX_GROUPS);
    const Array *groups = matrix_take(&matrix, ".q_groups", TYPE_BIT(TYPE_I16), &SHAPE(2 * count));
    if (!groups)
        return false;
    const Array *scales = matrix_take(&matrix, ".q_scale", TYPE_BIT(TYPE_I32), &SHAPE(count, rows / 8));
    if (!scales)
        return false;
    const Exl2 parts = {.groups = *groups, .order = *order, .maxima = *maxima, .lines = lines};
    const Exl2 *exl2 = arena_copy(matrix_arena(&matrix), &parts, sizeof parts, err);
    if (!exl2)
        return false;
    AUTO_FREE Group *checked = read_groups(exl2, err);
    if (!checked)
        return false;
    store_take_optional(quantized->store, module, ".q_perm");
    const Tensor tensor = {
        .name = arena_printf(matrix_arena(&matrix), err, "%s.weight", module),
        .shape = originals_shape(originals, module, rows, columns),
        .encoding = "exl2",
    };
    Tiled layout = {
        .planes = 1,
        .rows = tensor.shape.dims[0],
        .columns = columns,
        .parts = {{.span = codes->span, .lines = lines, .rows = TILE_ROWS, .bytes = TILE_ROWS * sizeof(uint32_t)},
                  {.span = scales->span, .lines = count, .rows = TILE_ROWS, .bytes = sizeof(uint32_t)}},
        .scratch_bytes = count * TILE_ROWS * (sizeof(float) + 1),
        .codec = &codec,
        .context = exl2,
    };
    layout.table_bytes = factors_offset(&layout) + count * sizeof(float);
    return tensor.name &&
           originals_keep(originals, &matrix, tiled_create(&tensor, &layout, matrix_arena(&matrix), err), rows);
}

static bool take(const Quantized *quantized)
{
    Originals originals = {.quantized = quantized, .row_step = ROW_STEP, .column_step = 1};
    return quantized_each(quantized, ".q_weight", add_module, &originals) &&
           originals_add(&originals, originals_facts(quantized->model)->is_restructured_by_exl2);
}

static bool is_order(const Array *array)
{
    return text_ends_with(array->name, ".q_invperm");
}

const Scheme exl2_scheme = {
    .name = "exl2",
    .title = "EXL2",
    .signs = {{"q_weight", TYPES_INTEGER_CODES}},
    .known_settings = "version bits head_bits calibration",
    .take = take,
    .describes_itself = is_order,
    .code_types = TYPES_INTEGER,
};
