#include "formats/layouts/svdquant/layer.h"

#include <math.h>

#include "kernels/lowrank.h"
#include "tensor/decode.h"

/* The panels of this many columns stay in the L2 cache while every row of a decode passes over them. */
enum { BAND_COLUMNS = 512 };
_Static_assert(BAND_COLUMNS % LOWRANK_PANEL == 0 && BAND_COLUMNS * LOWRANK_ROWS <= DECODE_CHUNK, "a tile fits a chunk");

static uint64_t panels_bytes(const SvdquantLayer *layer)
{
    return size_mul(div_ceil(layer->columns, LOWRANK_PANEL), lowrank_panel_floats(layer->rank) * sizeof(float));
}

static uint64_t working_bytes(const Tensor *tensor, uint64_t count)
{
    const SvdquantLayer *layer = tensor->layout;
    const uint64_t table =
        size_add(panels_bytes(layer), size_add(layer->right->span.bytes, layer->columns * DECODE_FLOAT_BYTES));
    const uint64_t row =
        layer->codes->shape.dims[1] + (layer->scales->shape.dims[1] + layer->rank) * DECODE_FLOAT_BYTES;
    return size_add(table, size_mul(div_ceil(count, layer->columns), row));
}

static const float *read_divisors(Decode *decode, const SvdquantLayer *layer)
{
    const float *divisors = decode_read_floats(decode, layer->smoothing, 0, layer->columns);
    if (!divisors)
        return NULL;
    for (uint64_t j = 0; j < layer->columns; j++) {
        if (!isfinite(divisors[j]) || divisors[j] == 0)
            return fail_null(decode->err, "%s has %g at %" PRIu64 "; expected a finite number other than zero",
                             layer->smoothing->name, divisors[j], j);
    }
    return divisors;
}

static bool fill_panels(Decode *decode, uint64_t index, void *table)
{
    (void)index;
    const SvdquantLayer *layer = decode->tensor->layout;
    const float *divisors = read_divisors(decode, layer);
    if (!divisors)
        return false;
    const uint8_t *right = decode_read(decode, layer->right->span, 0, layer->right->span.bytes);
    if (!right)
        return false;
    const FloatFormat format = (FloatFormat)layer->right->type;
    float *out = table;
    for (uint64_t first = 0; first < layer->columns; first += LOWRANK_PANEL) {
        /* The last panel reads past the end of each row, but that only affects columns that are dropped. */
        for (uint64_t k = 0; k < layer->rank; k++, out += LOWRANK_PANEL) {
            SIMD_PICK(float_kernels, decode->simd)
                ->widen(format, right + (k * layer->columns + first) * float_bytes(format), LOWRANK_PANEL, out);
        }
        for (uint64_t j = first; j < first + LOWRANK_PANEL; j++)
            *out++ = j < layer->columns ? divisors[j] : 1;
    }
    return true;
}

/* Describes all the rows of the decode, as one tall tile. */
static bool load_rows(Decode *decode, const SvdquantLayer *layer, LowRankTile *all)
{
    const uint64_t first = decode->first / layer->columns;
    const uint64_t rows = decode->count / layer->columns;
    const uint64_t row_bytes = layer->codes->shape.dims[1];
    const uint64_t row_scales = layer->scales->shape.dims[1];
    *all = (LowRankTile){
        .rows = rows, .rank = layer->rank, .group = layer->group, .row_bytes = row_bytes, .row_scales = row_scales};
    all->panels = decode_table(decode, 0, panels_bytes(layer), fill_panels);
    if (!all->panels)
        return false;
    all->codes = decode_read(decode, layer->codes->span, first * row_bytes, rows * row_bytes);
    if (!all->codes)
        return false;
    all->scales = decode_read_floats(decode, layer->scales, first * row_scales, rows * row_scales);
    if (!all->scales)
        return false;
    all->left = decode_read_floats(decode, layer->left, first * layer->rank, rows * layer->rank);
    return all->left != NULL;
}

static LowRankTile tile_at(LowRankTile all, uint64_t row)
{
    all.rows = min_u64(all.rows - row, LOWRANK_ROWS);
    all.codes += row * all.row_bytes;
    all.scales += row * all.row_scales;
    all.left += row * all.rank;
    return all;
}

/* `position` is that of the tile's first row at `column`. */
static void emit_band(Decode *decode, const LowRankTile *tile, uint64_t column, uint64_t position)
{
    const LowRankKernels *kernels = SIMD_PICK(lowrank_kernels, decode->simd);
    const uint64_t columns = ((const SvdquantLayer *)decode->tensor->layout)->columns;
    const size_t count = min_u64(columns - column, BAND_COLUMNS);
    const size_t padded = round_up(count, LOWRANK_PANEL);
    /* Writing in place lets the arithmetic overlap the wait for memory. */
    void *place = decode_place(decode, position, (tile->rows - 1) * columns + count);
    if (place && count == padded) {
        const TileOutput in_place = {
            .values = place, .count = count, .stride = columns, .format = (FloatFormat)decode->output->type};
        kernels->decode(tile, column, &in_place);
        return;
    }
    DecodeChunk values;
    const TileOutput staged = {.values = values, .count = padded, .stride = padded, .format = FLOAT_F32};
    kernels->decode(tile, column, &staged);
    for (size_t row = 0; row < tile->rows; row++)
        decode_emit(decode, position + row * columns, values + row * padded, count);
}

static bool decode_layer(Decode *decode)
{
    const SvdquantLayer *layer = decode->tensor->layout;
    LowRankTile all;
    if (!load_rows(decode, layer, &all))
        return false;
    for (uint64_t column = 0; column < layer->columns; column += BAND_COLUMNS) {
        for (uint64_t row = 0; row < all.rows; row += LOWRANK_ROWS) {
            const LowRankTile tile = tile_at(all, row);
            emit_band(decode, &tile, column, decode->first + row * layer->columns + column);
        }
    }
    return true;
}

Tensor svdquant_tensor(const char *name, const SvdquantLayer *layer)
{
    static const Decoder decoder = {.working_bytes = working_bytes, .decode = decode_layer};
    return (Tensor){
        .name = name,
        .shape = SHAPE(layer->rows, layer->columns),
        .encoding = "svdquant4",
        .stored_bytes = layer->codes->span.bytes + layer->scales->span.bytes + layer->smoothing->span.bytes +
                        layer->left->span.bytes + layer->right->span.bytes,
        .source = layer->codes->span.source,
        .decoder = &decoder,
        .layout = layer,
        .group_size = layer->group,
        .granule = LOWRANK_ROWS * layer->columns,
    };
}
