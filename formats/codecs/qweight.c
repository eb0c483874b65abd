#include "formats/codecs/qweight.h"

#include "formats/codecs/bands.h"
#include "kernels/numbers.h"

const char *const gptq_encodings[9] = {[2] = "gptq2", "gptq3", "gptq4", "gptq5", "gptq6", "gptq7", "gptq8"};

static TileGroup *groups_of(const Band *band, uint64_t tile)
{
    const QWeight *weight = band->layout->context;
    return (TileGroup *)band->scales + tile * weight->index.groups;
}

static void place_scales(const Band *band, const Pieces *pieces)
{
    const QWeight *weight = band->layout->context;
    const FloatFormat format = (FloatFormat)weight->scales.type;
    const FloatKernels *kernels = SIMD_PICK(float_kernels, band->decode->simd);
    for (uint64_t tile = 0; tile * TILE_ROWS < band->rows; tile++) {
        TileGroup *groups = groups_of(band, tile) + pieces->first_line;
        const uint8_t *stored = pieces->bytes + tile * TILE_ROWS * float_bytes(format);
        for (uint64_t i = 0; i < pieces->count; i++)
            kernels->widen(format, stored + i * pieces->piece_bytes, TILE_ROWS, groups[i].scales);
    }
}

/* A tile's eight zero points are `bits` whole bytes. */
static void place_zeros(const Band *band, const Pieces *pieces)
{
    const QWeight *weight = band->layout->context;
    const unsigned bits = weight->bits;
    const ZeroFields coded = zero_fields(*weight->zero_coding, bits);
    const uint64_t signs = weight->is_signed ? TILE_NIBBLE_SIGNS : 0;
    for (uint64_t i = 0; i < pieces->count; i++)
        zero_words_restore(*weight->zero_coding, bits, (uint32_t *)(pieces->bytes + i * pieces->piece_bytes),
                           pieces->piece_bytes / sizeof(uint32_t));
    unsigned shifts[TILE_ROWS];
    for (unsigned row = 0; row < TILE_ROWS; row++)
        shifts[row] = weight->layout == TILE_STREAMS ? row * bits : tile_nibble_shift(weight->layout, row);

    for (uint64_t tile = 0; tile * TILE_ROWS < band->rows; tile++) {
        TileGroup *groups = groups_of(band, tile) + pieces->first_line;
        for (uint64_t i = 0; i < pieces->count; i++) {
            const uint64_t fields = LOAD(uint64_t, pieces->bytes + i * pieces->piece_bytes + tile * bits) ^ signs;
#pragma GCC unroll 8
            for (unsigned row = 0; row < TILE_ROWS; row++)
                groups[i].zeros[row] = zero_point_of(coded, fields >> shifts[row]);
        }
    }
}

/* `row_bits` is what a line of the matrix has for each output row. */
static Lines lines_of(const Array *array, uint64_t row_bits)
{
    const uint64_t lines = array->shape.dims[0];
    return (Lines){array->span, lines, array->span.bytes / lines, SLAB_ROWS * row_bits / 8};
}

static bool fill_scales(const Band *band)
{
    const QWeight *weight = band->layout->context;
    const Lines scales = lines_of(&weight->scales, (uint64_t)8 * element_traits[weight->scales.type].bytes);
    const Lines zeros = lines_of(&weight->qzeros, weight->bits);
    return band_read(band, &scales, place_scales) && band_read(band, &zeros, place_zeros);
}

static bool fill_group_index(Decode *decode, uint64_t index, void *table)
{
    (void)index;
    const Banded *layout = decode->tensor->layout;
    const QWeight *weight = layout->context;
    return group_index_read(&weight->index, table, decode->err);
}

static void decode_tile(const Band *band, uint64_t index, uint64_t first_column, const TileOutput *out)
{
    const QWeight *weight = band->layout->context;
    const Tile tile = {weight->layout, weight->bits,           band_tile(band, index),
                       band->table,    groups_of(band, index), weight->is_signed};
    SIMD_PICK(tile_kernels, band->decode->simd)->zero_point(&tile, first_column, out);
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
    const uint64_t groups = scales->shape.dims[0], columns = weight->index.columns;
    qweight_set_group_size(weight, size);
    if (weight->index.groups == groups)
        return true;
    qweight_set_group_size(weight, (int64_t)(columns / groups));
    return columns % groups == 0 ||
           array_fail(scales, quantized->err,
                      "it has %" PRIu64 " groups; expected a number that divides %" PRIu64 " inputs", groups, columns);
}

bool qweight_add(const Quantized *quantized, const char *module, const char *encoding, QWeight *weight)
{
    static const BandCodec codec = {fill_group_index, fill_scales, decode_tile};
    Arena *arena = &quantized->model->arena;
    Error *err = quantized->err;
    const uint64_t rows = weight->rows, columns = weight->index.columns, groups = weight->index.groups;
    const Array *scales = store_take(quantized->store, module, ".scales", TYPES_FLOAT, &SHAPE(groups, rows), err);
    const Shape zeros_shape = SHAPE(groups, div_ceil(rows * weight->bits, 32));
    const Array *zeros =
        scales ? store_take(quantized->store, module, ".qzeros", TYPE_BIT(TYPE_I32), &zeros_shape, err) : NULL;
    if (!zeros)
        return false;
    weight->scales = *scales;
    weight->qzeros = *zeros;

    const Tensor tensor = {
        .name = arena_printf(arena, err, "%s.weight", module),
        .shape = SHAPE(rows, columns),
        .encoding = encoding,
        .stored_bytes = scales->span.bytes + zeros->span.bytes + weight->index.stored.span.bytes,
    };
    const Banded layout = {
        .planes = 1,
        .rows = rows,
        .columns = columns,
        .codes = lines_of(&weight->qweight, weight->layout == TILE_STREAMS ? 32 : weight->bits),
        .slab_scale_bytes = groups * sizeof(TileGroup) * (SLAB_ROWS / TILE_ROWS),
        .table_bytes = group_index_bytes(&weight->index),
        .codec = &codec,
        .context = arena_copy(arena, weight, sizeof *weight, err),
    };
    return layout.context && banded_add(quantized->model, &tensor, &layout, err) &&
           quantized_require_linear(quantized, module);
}
