#include "formats/codecs/qweight.h"

#include "formats/codecs/bands.h"
#include "kernels/numbers.h"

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

/* A tile's eight zero points are `bits` whole bytes.
 *
 * GPTQ v1 stores each less one. With 2, 4 and 8 bits its writer subtracts from whole words, so a zero point of 0
 * borrows from its neighbour; adding to whole words undoes that. With 3 bits each field wraps by itself. */
static void place_zeros(const Band *band, const Pieces *pieces)
{
    const QWeight *weight = band->layout->context;
    const unsigned bits = weight->bits, mask = (1U << bits) - 1, field_addend = weight->zeros_are_less_one && bits == 3;
    if (weight->zeros_are_less_one && bits != 3) {
        uint32_t *words = (uint32_t *)pieces->bytes;
        const uint32_t ones = UINT32_MAX / mask;
        for (uint64_t i = 0; i < pieces->count * pieces->piece_bytes / sizeof *words; i++)
            words[i] += ones;
    }
    unsigned shifts[TILE_ROWS];
    for (unsigned row = 0; row < TILE_ROWS; row++)
        shifts[row] = weight->layout == TILE_NIBBLES ? tile_nibble_shift(row) : row * bits;

    for (uint64_t tile = 0; tile * TILE_ROWS < band->rows; tile++) {
        TileGroup *groups = groups_of(band, tile) + pieces->first_line;
        for (uint64_t i = 0; i < pieces->count; i++) {
            const uint64_t fields = LOAD(uint64_t, pieces->bytes + i * pieces->piece_bytes + tile * bits);
#pragma GCC unroll 8
            for (unsigned row = 0; row < TILE_ROWS; row++)
                groups[i].zeros[row] = (int32_t)(((fields >> shifts[row]) + field_addend) & mask);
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
    const Tile tile = {weight->layout, weight->bits, band_tile(band, index), band->table, groups_of(band, index)};
    SIMD_PICK(tile_kernels, band->decode->simd)->zero_point(&tile, first_column, out);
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
