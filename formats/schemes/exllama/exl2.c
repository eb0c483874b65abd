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

/* The caller frees them. */
static Group *read_groups(const Exl2 *exl2, Error *err)
{
    const uint64_t count = group_count(exl2);
    AUTO_FREE uint16_t *stored = malloc(exl2->groups.span.bytes);
    Group *groups = malloc(count * sizeof *groups);
    bool is_valid =
        stored && groups ? span_read(exl2->groups.span, 0, stored, exl2->groups.span.bytes, err) : fail_memory(err);
    uint64_t columns = 0;
    for (uint64_t i = 0; is_valid && i < count; i++) {
        const uint64_t bits = stored[2 * i];
        const uint64_t first = stored[2 * i + 1];
        const uint64_t end = i + 1 < count ? stored[2 * i + 3] : exl2->lines;
        groups[i] = (Group){(uint32_t)bits, (uint32_t)first, (uint32_t)columns};
        is_valid =
            (bits >= 2 && bits <= 8 && bits != 7 && (i || !first) && first < end && (end - first) * 32 % bits == 0) ||
            array_fail(&exl2->groups, err,
                       "group %" PRIu64 " has %" PRIu64 " bits in lines %" PRIu64 " to %" PRIu64
                       "; expected whole codes of 2 to 6 or 8 bits, after the group before",
                       i, bits, first, end);
        columns += is_valid ? (end - first) * 32 / bits : 0;
    }
    if (is_valid && (columns == exl2->order.shape.dims[0] ||
                     array_fail(&exl2->groups, err, "its groups have %" PRIu64 " columns; expected %" PRIu64, columns,
                                exl2->order.shape.dims[0])))
        return groups;
    free(groups);
    return NULL;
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
    /* The columns grow over the positions, and never pass the next. */
    uint8_t *positions = (uint8_t *)factors - exl2->order.span.bytes;
    AUTO_FREE Group *groups = read_groups(exl2, decode->err);
    if (!groups || !span_read(exl2->order.span, 0, positions, exl2->order.span.bytes, decode->err) ||
        !array_read_floats(&exl2->maxima, group_count(exl2), factors, decode->err))
        return false;
    for (uint64_t i = 0; i < group_count(exl2); i++)
        factors[i] /= 256;
    round_to_halves(decode->simd, factors, group_count(exl2));
    for (uint64_t i = 0; i < round_up(layout->columns, 8); i++) {
        const uint32_t position = i < layout->columns ? LOAD(uint32_t, positions + i * sizeof position) : 0;
        if (position >= layout->columns)
            return array_fail(&exl2->order, decode->err, "element %" PRIu64 " is %" PRId32 "; expected 0 to %" PRIu64,
                              i, (int32_t)position, layout->columns - 1);
        uint64_t low = 0;
        for (uint64_t step = MAX_GROUPS / 2; step; step /= 2)
            low += low + step < group_count(exl2) && groups[low + step].first_column <= position ? step : 0;
        const Group group = groups[low];
        columns[i] = (Exl2Column){32 * group.first_line + (position - group.first_column) * group.bits, (uint16_t)low,
                                  (uint16_t)group.bits};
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
    SIMD_PICK(code_kernels, tile->simd)
        ->scale(&(Scaling){CODE_TABLE, FORMULA_SCALE, squares, TILE_ROWS, factors}, codes, count, scales);
    round_to_halves(tile->simd, scales, count);
}

static void decode_tile(const LoadedTile *tile, uint64_t first_column, const TileOutput *out)
{
    SIMD_PICK(exllama_kernels, tile->simd)
        ->columns(&(Exl2Tile){tile->parts[0], tile->table, tile->scratch}, first_column, out);
}

static bool add_module(const Quantized *quantized, const char *module, const Array *found, void *originals)
{
    (void)found;
    static const TileCodec codec = {fill_table, prepare, decode_tile};
    Error *err = quantized->err;
    Matrix matrix = {quantized, module};
    const Array *codes = matrix_take_rank(&matrix, ".q_weight", TYPE_BIT(TYPE_I32), 2);
    const Array *order = codes ? matrix_take_rank(&matrix, ".q_invperm", TYPE_BIT(TYPE_I32), 1) : NULL;
    const Array *maxima = order ? matrix_take_rank(&matrix, ".q_scale_max", TYPE_BIT(TYPE_F16), 1) : NULL;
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
    const Array *scales = groups ? matrix_take(&matrix, ".q_scale", TYPE_BIT(TYPE_I32), &SHAPE(count, rows / 8)) : NULL;
    const Exl2 *exl2 =
        scales ? arena_copy(matrix_arena(&matrix), &(Exl2){*groups, *order, *maxima, lines}, sizeof *exl2, err) : NULL;
    AUTO_FREE Group *checked = exl2 ? read_groups(exl2, err) : NULL;
    if (!checked)
        return false;
    store_take_optional(quantized->store, module, ".q_perm");
    const Tensor tensor = {arena_printf(matrix_arena(&matrix), err, "%s.weight", module),
                           originals_shape(originals, module, rows, columns), "exl2"};
    Tiled layout = {
        .planes = 1,
        .rows = tensor.shape.dims[0],
        .columns = columns,
        .parts = {{codes->span, lines, TILE_ROWS, TILE_ROWS * sizeof(uint32_t)},
                  {scales->span, count, TILE_ROWS, sizeof(uint32_t)}},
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
    Originals originals = {quantized, ROW_STEP, 1};
    return quantized_each(quantized, ".q_weight", add_module, &originals) &&
           originals_add(&originals, originals_facts(quantized->model)->is_relaid_by_exl2);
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
