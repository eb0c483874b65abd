#include "formats/codecs/qweight.h"

#include "formats/codecs/tiled.h"
#include "kernels/numbers.h"
#include "kernels/transpose.h"

const char *const gptq_encodings[9] = {
    [2] = "gptq2", [3] = "gptq3", [4] = "gptq4", [5] = "gptq5", [6] = "gptq6", [7] = "gptq7", [8] = "gptq8",
};

/* These index Tiled.parts. */
enum { CODES, SCALES, ZEROS };

/* What all tiles of a weight share. */
typedef struct {
    bool has_plain_rows; /* the groups are runs of columns that the nibble kernel can take */
    NibbleOrder order;
    uint32_t group_of[]; /* the group of each column */
} ColumnTable;

/* A tile's scratch memory. */
typedef struct {
    float *scales, *zeros; /* as in Tile */
    /* These are only for plain rows, and have a run for each row. */
    float *row_scales, *row_zeros;
    uint8_t *row_codes;
} Scratch;

static uint64_t row_codes_stride(const QWeight *weight)
{
    return staggered_stride(weight->index.columns / 2);
}

static uint64_t scratch_bytes(const QWeight *weight)
{
    const uint64_t group_bytes = 4 * sizeof(float[TILE_ROWS]);
    return weight->index.groups * group_bytes + TILE_ROWS * row_codes_stride(weight);
}

static Scratch scratch_of(const LoadedTile *tile)
{
    const QWeight *weight = tile->layout->context;
    const uint64_t count = weight->index.groups * TILE_ROWS;
    float *floats = tile->scratch;
    return (Scratch){
        .scales = floats,
        .zeros = floats + count,
        .row_scales = floats + 2 * count,
        .row_zeros = floats + 3 * count,
        .row_codes = (uint8_t *)(floats + 4 * count),
    };
}

static Tile tile_of(const LoadedTile *loaded)
{
    const QWeight *weight = loaded->layout->context;
    const ColumnTable *table = loaded->table;
    const Scratch scratch = scratch_of(loaded);
    return (Tile){
        .layout = weight->layout,
        .bits = weight->bits,
        .words = loaded->parts[CODES],
        .group_of = table->group_of,
        .scales = scratch.scales,
        .zeros = scratch.zeros,
        .is_signed = weight->is_signed,
    };
}

/* A tile's eight zero points are `bits` whole bytes of its slab's words. */
static uint64_t zero_fields_of(const LoadedTile *tile, uint64_t group)
{
    const QWeight *weight = tile->layout->context;
    const unsigned bits = weight->bits;
    uint32_t words[8 + 2]; /* a slab has up to 8 words, and the 64-bit load below may reach past them */
    memcpy(words, tile->parts[ZEROS] + group * bits * sizeof *words, sizeof words);
    zero_words_restore(*weight->zero_coding, bits, words, bits);
    const uint64_t tile_in_slab = tile->index % (SLAB_ROWS / TILE_ROWS);
    const uint64_t fields = LOAD(uint64_t, (uint8_t *)words + tile_in_slab * bits);
    return weight->is_signed ? fields ^ TILE_NIBBLE_SIGNS : fields;
}

/* Converts the tile's scales and zero points to floats. For plain rows, it also regroups them and the codes by row. */
static void prepare_tile(const LoadedTile *loaded)
{
    const QWeight *weight = loaded->layout->context;
    const ColumnTable *table = loaded->table;
    const Scratch scratch = scratch_of(loaded);
    const uint64_t groups = weight->index.groups;
    SIMD_PICK(float_kernels, loaded->simd)
        ->widen((FloatFormat)weight->scales.type, loaded->parts[SCALES], groups * TILE_ROWS, scratch.scales);

    const ZeroFields coded = zero_fields(*weight->zero_coding, weight->bits);
    unsigned shifts[TILE_ROWS];
    for (unsigned row = 0; row < TILE_ROWS; row++)
        shifts[row] = weight->layout == TILE_STREAMS ? row * weight->bits : tile_nibble_shift(weight->layout, row);
    for (uint64_t group = 0; group < groups; group++) {
        const uint64_t fields = zero_fields_of(loaded, group);
#pragma GCC unroll 8
        for (unsigned row = 0; row < TILE_ROWS; row++)
            scratch.zeros[group * TILE_ROWS + row] = (float)zero_point_of(coded, fields >> shifts[row]);
    }
    if (!table->has_plain_rows)
        return;

    const TransposeKernels *transposes = SIMD_PICK(transpose_kernels, loaded->simd);
    const size_t group_bytes = TILE_ROWS * sizeof(float);
    const size_t row_bytes = groups * sizeof(float);
    transposes->transpose(sizeof(float), (uint8_t *)scratch.scales, group_bytes, groups, TILE_ROWS,
                          (uint8_t *)scratch.row_scales, row_bytes);
    transposes->transpose(sizeof(float), (uint8_t *)scratch.zeros, group_bytes, groups, TILE_ROWS,
                          (uint8_t *)scratch.row_zeros, row_bytes);
    const Tile tile = tile_of(loaded);
    SIMD_PICK(tile_kernels, loaded->simd)
        ->to_rows(&tile, weight->index.columns, scratch.row_codes, row_codes_stride(weight));
}

/* Groups must be a power of two: then each run that tiled.c asks for begins a group or lies inside one. */
static bool has_plain_rows(const QWeight *weight, const uint32_t *group_of)
{
    const GroupIndex *index = &weight->index;
    const uint64_t group = index->group_columns;
    const bool has_usable_groups = index->groups == 1 || (group >= 16 && (group & (group - 1)) == 0);
    if (weight->bits != 4 || index->columns % TILE_ROWS_STEP != 0 || !has_usable_groups)
        return false;
    for (uint64_t column = 0; column < index->columns; column++) {
        if (group_of[column] != column / group)
            return false;
    }
    return true;
}

static bool fill_column_table(Decode *decode, uint64_t index, void *memory)
{
    (void)index;
    const Tiled *layout = decode->tensor->layout;
    const QWeight *weight = layout->context;
    ColumnTable *table = memory;
    if (!group_index_read(&weight->index, (int32_t *)table->group_of, decode->err))
        return false;
    table->has_plain_rows = has_plain_rows(weight, table->group_of);
    table->order = tile_row_order(weight->layout);
    return true;
}

static void decode_plain_rows(const LoadedTile *loaded, uint64_t first_column, const TileOutput *out)
{
    const QWeight *weight = loaded->layout->context;
    const ColumnTable *table = loaded->table;
    const Scratch scratch = scratch_of(loaded);
    const uint64_t groups = weight->index.groups;
    for (unsigned row = 0; row < TILE_ROWS; row++) {
        const uint64_t first_group = row * groups + table->group_of[first_column];
        const Scaling scaling = {
            .kind = CODE_UNSIGNED,
            .formula = FORMULA_ZERO,
            .group = groups == 1 ? weight->index.columns : weight->index.group_columns,
            .scales = scratch.row_scales + first_group,
            .shifts = scratch.row_zeros + first_group,
        };
        const uint8_t *codes = scratch.row_codes + row * row_codes_stride(weight) + first_column / 2;
        void *values = (uint8_t *)out->values + row * out->stride * float_bytes(out->format);
        SIMD_PICK(nibble_kernels, loaded->simd)
            ->scale_to(&scaling, codes, &table->order, out->count, out->format, values);
    }
}

static void decode_tile(const LoadedTile *loaded, uint64_t first_column, const TileOutput *out)
{
    const ColumnTable *table = loaded->table;
    if (table->has_plain_rows) {
        decode_plain_rows(loaded, first_column, out);
        return;
    }
    const Tile tile = tile_of(loaded);
    SIMD_PICK(tile_kernels, loaded->simd)->zero_point(&tile, first_column, out);
}

void qweight_set_group_size(QWeight *weight, int64_t size)
{
    GroupIndex *index = &weight->index;
    index->group_columns = size > 0 ? (uint64_t)size : index->columns;
    index->groups = div_ceil(index->columns, index->group_columns);
}

bool qweight_fit_group_size(const Quantized *quantized, const char *module, QWeight *weight, int64_t size)
{
    const Array *scales = store_take(quantized->store, module, ".scales", TYPES_FLOAT, NULL, quantized->err);
    if (!scales || !quantized_expect_rank(scales, TYPES_FLOAT, 2, quantized->err))
        return false;
    const uint64_t groups = scales->shape.dims[0];
    const uint64_t columns = weight->index.columns;
    qweight_set_group_size(weight, size);
    if (weight->index.groups == groups)
        return true;
    qweight_set_group_size(weight, (int64_t)(columns / groups));
    if (columns % groups)
        return array_fail(scales, quantized->err,
                          "it has %" PRIu64 " groups; expected a number that divides %" PRIu64 " inputs", groups,
                          columns);
    return true;
}

bool qweight_add(const Quantized *quantized, const char *module, const char *encoding, QWeight *weight)
{
    static const TileCodec codec = {.fill_table = fill_column_table, .prepare = prepare_tile, .decode = decode_tile};
    Arena *arena = &quantized->model->arena;
    Error *err = quantized->err;
    const uint64_t rows = weight->rows;
    const uint64_t columns = weight->index.columns;
    const uint64_t groups = weight->index.groups;
    const char *scales_suffix = weight->has_long_names ? ".weight_scale" : ".scales";
    const char *zeros_suffix = weight->has_long_names ? ".weight_zero_point" : ".qzeros";
    const Array *scales = store_take(quantized->store, module, scales_suffix, TYPES_FLOAT, &SHAPE(groups, rows), err);
    if (!scales)
        return false;
    const Shape zeros_shape = SHAPE(groups, div_ceil(rows * weight->bits, 32));
    const Array *zeros = store_take(quantized->store, module, zeros_suffix, TYPE_BIT(TYPE_I32), &zeros_shape, err);
    if (!zeros)
        return false;
    weight->scales = *scales;

    const Tensor tensor = {
        .name = arena_printf(arena, err, "%s.weight", module),
        .shape = SHAPE(rows, columns),
        .encoding = encoding,
        .stored_bytes = weight->index.stored.span.bytes,
        .group_size = min_u64(weight->index.group_columns, columns),
    };
    const Array *codes = &weight->qweight;
    const uint64_t packed_bytes = weight->layout == TILE_STREAMS ? 32 : 4;
    const uint64_t scale_bytes = (uint64_t)TILE_ROWS * element_traits[scales->type].bytes;
    const uint64_t zero_bytes = SLAB_ROWS * weight->bits / 8;
    const Tiled layout = {
        .planes = 1,
        .rows = rows,
        .columns = columns,
        .parts[CODES] = {.span = codes->span, .lines = codes->shape.dims[0], .rows = TILE_ROWS, .bytes = packed_bytes},
        .parts[SCALES] = {.span = scales->span, .lines = groups, .rows = TILE_ROWS, .bytes = scale_bytes},
        .parts[ZEROS] = {.span = zeros->span, .lines = groups, .rows = SLAB_ROWS, .bytes = zero_bytes},
        .table_bytes = size_add(sizeof(ColumnTable), group_index_bytes(&weight->index)),
        .scratch_bytes = scratch_bytes(weight),
        .codec = &codec,
        .context = arena_copy(arena, weight, sizeof *weight, err),
    };
    if (!layout.context)
        return false;
    const Tensor *described = tiled_create(&tensor, &layout, arena, err);
    if (!described || !model_add(quantized->model, described, err))
        return false;
    return quantized_require_linear(quantized, module);
}
