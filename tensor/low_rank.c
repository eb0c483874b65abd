/* The derived tensor that adds a low-rank product. */
#include <string.h>

#include "kernels/lowrank.h"
#include "tensor/decode.h"
#include "tensor/derived.h"
#include "tensor/plain.h"

/* The panels of this many columns stay in the L2 cache while every row of a strip passes over them. */
enum { BAND_COLUMNS = DECODE_CHUNK / LOWRANK_ROWS / LOWRANK_PANEL * LOWRANK_PANEL, LEFT_BLOCK_ELEMENTS = 1 << 16 };

/* Both factors are cached as floats, since they may be transposes, which are costly to read in pieces: the right one
 * of each matrix as panels, and the left one in blocks of rows. */
typedef struct {
    const Tensor *inner, *left, *right;
    uint64_t rows, columns, rank; /* of each matrix in the stack */
    uint64_t block_rows;
    float scale;
} LowRank;

static uint64_t panels_bytes(const LowRank *layout)
{
    return size_mul(round_up(layout->columns, LOWRANK_PANEL), layout->rank * sizeof(float));
}

static uint64_t working_bytes(const Tensor *tensor, uint64_t count)
{
    const LowRank *layout = tensor->layout;
    const uint64_t right = layout->rank * layout->columns;
    const uint64_t left = layout->block_rows * layout->rank;
    const uint64_t for_right = size_add(right * sizeof(float), tensor_working_bytes(layout->right, right));
    const uint64_t for_factors = max_u64(for_right, tensor_working_bytes(layout->left, left));
    const uint64_t nested = max_u64(tensor_working_bytes(layout->inner, count), for_factors);
    return size_add(size_add(panels_bytes(layout), (count + left) * sizeof(float)), nested);
}

/* A strip is the rows [first, end) of one matrix, within one block of the left factor. Rows count through the whole
 * stack. */
typedef struct {
    Decode *decode;
    const LowRank *layout;
    uint64_t block_first, block_end, first, end;
} Strip;

/* Cuts the right factor into panels of LOWRANK_PANEL columns, each row by row. The last is padded with zeros. */
static void copy_to_panels(const LowRank *layout, const float *right, float *out)
{
    const uint64_t columns = layout->columns;
    memset(out, 0, panels_bytes(layout));
    for (uint64_t first = 0; first < columns; first += LOWRANK_PANEL) {
        const uint64_t width = min_u64(columns - first, LOWRANK_PANEL);
        for (uint64_t k = 0; k < layout->rank; k++, out += LOWRANK_PANEL)
            memcpy(out, right + k * columns + first, width * sizeof *out);
    }
}

static bool fill_panels(void *context, void *table, Error *err)
{
    const Strip *strip = context;
    const LowRank *layout = strip->layout;
    const uint64_t count = layout->rank * layout->columns;
    Blob *scratch = cache_scratch(strip->decode->cache, count * sizeof(float), err);
    if (!scratch)
        return false;
    float *right = blob_data(scratch);
    const uint64_t matrix = strip->first / layout->rows;
    const bool is_read = tensor_decode_floats(layout->right, matrix * count, count, right, err);
    if (is_read)
        copy_to_panels(layout, right, table);
    cache_unpin(strip->decode->cache, scratch);
    return is_read;
}

static bool fill_left(void *context, void *table, Error *err)
{
    const Strip *strip = context;
    const uint64_t rank = strip->layout->rank;
    return tensor_decode_floats(strip->layout->left, strip->block_first * rank,
                                (strip->block_end - strip->block_first) * rank, table, err);
}

/* `position` is that of the tile's first value. It is not inlined, so that its chunk is off the stack while the decodes
 * of earlier adapters run. */
static __attribute__((noinline)) void emit_tile(Decode *decode, const LowRankUpdate *tile, uint64_t position,
                                                size_t count)
{
    const LowRankKernels *kernels = SIMD_PICK(lowrank_kernels, decode->simd);
    const size_t columns = tile->base_stride;
    const size_t padded = round_up(count, LOWRANK_PANEL);
    void *place = count == padded ? decode_place(decode, position, (tile->rows - 1) * columns + count) : NULL;
    if (place) {
        const TileOutput in_place = {
            .values = place, .count = count, .stride = columns, .format = (FloatFormat)decode->output->type};
        kernels->merge(tile, &in_place);
        return;
    }
    DecodeChunk values;
    kernels->merge(tile, &(TileOutput){.values = values, .count = padded, .stride = padded, .format = FLOAT_F32});
    for (size_t row = 0; row < tile->rows; row++)
        decode_emit(decode, position + row * columns, values + row * padded, count);
}

static void emit_strip(const Strip *strip, const float *base, const float *left, const float *panels)
{
    const LowRank *layout = strip->layout;
    const uint64_t columns = layout->columns;
    const uint64_t rank = layout->rank;
    for (uint64_t column = 0; column < columns; column += BAND_COLUMNS) {
        for (uint64_t row = strip->first; row < strip->end; row += LOWRANK_ROWS) {
            const uint64_t position = row * columns + column;
            const LowRankUpdate tile = {
                .rows = min_u64(strip->end - row, LOWRANK_ROWS),
                .rank = rank,
                .base = base + (position - strip->first * columns),
                .base_stride = columns,
                .left = left + (row - strip->block_first) * rank,
                .panels = panels + column * rank,
                .scale = layout->scale,
            };
            emit_tile(strip->decode, &tile, position, min_u64(columns - column, BAND_COLUMNS));
        }
    }
}

static bool merge_strip(Strip *strip, float *base)
{
    Decode *decode = strip->decode;
    const LowRank *layout = strip->layout;
    const uint64_t count = (strip->end - strip->first) * layout->columns;
    if (!tensor_decode_floats(layout->inner, strip->first * layout->columns, count, base, decode->err))
        return false;

    const BlobKey panels_key = tensor_key(decode->tensor, SLOT_TABLE, strip->first / layout->rows);
    Blob *panels = cache_get(decode->cache, panels_key, panels_bytes(layout), fill_panels, strip, decode->err);
    if (!panels)
        return false;
    const BlobKey left_key = tensor_key(decode->tensor, SLOT_BAND, strip->block_first);
    const uint64_t left_bytes = (strip->block_end - strip->block_first) * layout->rank * sizeof(float);
    Blob *left = cache_get(decode->cache, left_key, left_bytes, fill_left, strip, decode->err);
    if (left) {
        emit_strip(strip, base, blob_data(left), blob_data(panels));
        cache_unpin(decode->cache, left);
    }
    cache_unpin(decode->cache, panels);
    return left != NULL;
}

static bool decode_low_rank(Decode *decode)
{
    const LowRank *layout = decode->tensor->layout;
    float *base = decode_scratch(decode, decode->count * sizeof *base);
    if (!base)
        return false;
    const uint64_t end = (decode->first + decode->count) / layout->columns;
    Strip strip = {.decode = decode, .layout = layout, .first = decode->first / layout->columns};
    while (strip.first < end) {
        const uint64_t row = strip.first % layout->rows;
        const uint64_t matrix_end = strip.first - row + layout->rows;
        strip.block_first = strip.first - row % layout->block_rows;
        strip.block_end = min_u64(strip.block_first + layout->block_rows, matrix_end);
        strip.end = min_u64(strip.block_end, end);
        if (!merge_strip(&strip, base))
            return false;
        strip.first = strip.end;
    }
    return true;
}

static const Decoder decoder = {.working_bytes = working_bytes, .decode = decode_low_rank};

static const Tensor *scaled(const Tensor *factor, float scale, Arena *arena, Error *err)
{
    return scale == 1 ? factor : derived_times(factor, scale, arena, err);
}

/* Whether the layout's inner tensor is itself a sum with a product of the same size, and neither is a stack. */
static bool can_absorb_inner(const LowRank *layout)
{
    if (layout->inner->decoder != &decoder)
        return false;
    const LowRank *earlier = layout->inner->layout;
    return layout->left->shape.rank == 2 && earlier->left->shape.rank == 2 && earlier->rows == layout->rows;
}

/* W + B1 A1 s1 + B2 A2 s2 is W + [B1 s1, B2 s2] [A1; A2], which takes one pass over W. */
static bool absorb_inner(LowRank *layout, Arena *arena, Error *err)
{
    const LowRank *earlier = layout->inner->layout;
    const uint64_t rank = earlier->rank + layout->rank;
    const Tensor *lefts[] = {scaled(earlier->left, earlier->scale, arena, err),
                             scaled(layout->left, layout->scale, arena, err)};
    const Tensor *rights[] = {earlier->right, layout->right};
    layout->left = derived_join(lefts, 2, layout->rows, &SHAPE(layout->rows, rank), arena, err);
    if (!layout->left)
        return false;
    layout->right = derived_join(rights, 2, 1, &SHAPE(rank, layout->columns), arena, err);
    layout->inner = earlier->inner;
    layout->rank = rank;
    layout->scale = 1;
    return layout->right != NULL;
}

const Tensor *derived_low_rank(const Tensor *inner, const Tensor *left, const Tensor *right, float scale, Arena *arena,
                               Error *err)
{
    if (!inner || !left || !right)
        return NULL;
    if (!tensor_check_floats(inner, err))
        return NULL;
    if (!tensor_check_floats(left, err) || !tensor_check_floats(right, err))
        return NULL;
    const unsigned axis = left->shape.rank - 2;
    LowRank layout = {
        .inner = inner,
        .left = left,
        .right = right,
        .rows = left->shape.dims[axis],
        .columns = right->shape.dims[axis + 1],
        .rank = left->shape.dims[axis + 1],
        .scale = scale,
    };
    if (can_absorb_inner(&layout) && !absorb_inner(&layout, arena, err))
        return NULL;
    layout.block_rows = min_u64(round_up(div_ceil(LEFT_BLOCK_ELEMENTS, layout.rank), LOWRANK_ROWS), layout.rows);

    Tensor *tensor = tensor_keep(inner, arena, err);
    if (!tensor)
        return NULL;
    tensor->decoder = &decoder;
    tensor->granule = round_up(layout.inner->granule, min_u64(layout.rows, LOWRANK_ROWS) * layout.columns);
    tensor->layout = arena_copy(arena, &layout, sizeof layout, err);
    return tensor->layout ? tensor : NULL;
}
