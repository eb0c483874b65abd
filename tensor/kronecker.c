/* The derived tensor that adds a Kronecker product. Each row of it needs one row of each factor. */
#include "tensor/decode.h"
#include "tensor/derived.h"
#include "tensor/plain.h"

typedef struct {
    const Tensor *inner, *outer, *block;
    uint64_t blocks_across, block_rows, block_columns;
    float scale;
} Kronecker;

static uint64_t working_bytes(const Tensor *tensor, uint64_t count)
{
    const Kronecker *layout = tensor->layout;
    const uint64_t of_block = div_ceil(count, layout->blocks_across);
    const uint64_t of_factors = max_u64(tensor_working_bytes(layout->outer, layout->blocks_across),
                                        tensor_working_bytes(layout->block, of_block));
    const uint64_t nested = max_u64(tensor_working_bytes(layout->inner, count), of_factors);
    return size_add((count + of_block + layout->blocks_across) * sizeof(float), nested);
}

static void add_row(const Kronecker *layout, const float *outer, const float *restrict block, float *restrict values)
{
    const uint64_t columns = layout->block_columns;
    for (uint64_t across = 0; across < layout->blocks_across; across++, values += columns) {
        const float factor = outer[across] * layout->scale;
        for (uint64_t i = 0; i < columns; i++)
            values[i] += factor * block[i];
    }
}

static bool decode_kronecker(Decode *decode)
{
    const Kronecker *layout = decode->tensor->layout;
    const uint64_t across = layout->blocks_across;
    const uint64_t width = layout->block_columns;
    const uint64_t columns = across * width;
    float *values = decode_nested(decode, layout->inner, decode->first, decode->count);
    if (!values)
        return false;
    float *outer = decode_scratch(decode, across * sizeof *outer);
    if (!outer)
        return false;
    float *block = decode_scratch(decode, decode->count / across * sizeof *block);
    if (!block)
        return false;

    /* Each pass takes the rows that share a row of the outer factor. */
    const uint64_t end = (decode->first + decode->count) / columns;
    for (uint64_t row = decode->first / columns; row < end;) {
        const uint64_t within = row % layout->block_rows;
        const uint64_t rows = min_u64(layout->block_rows - within, end - row);
        const uint64_t outer_row = row / layout->block_rows;
        if (!tensor_decode_floats(layout->outer, outer_row * across, across, outer, decode->err))
            return false;
        if (!tensor_decode_floats(layout->block, within * width, rows * width, block, decode->err))
            return false;
        for (uint64_t i = 0; i < rows; i++, row++) {
            float *line = values + (row * columns - decode->first);
            add_row(layout, outer, block + i * width, line);
            decode_emit(decode, row * columns, line, columns);
        }
    }
    return true;
}

const Tensor *derived_kronecker(const Tensor *inner, const Tensor *outer, const Tensor *block, float scale,
                                Arena *arena, Error *err)
{
    static const Decoder decoder = {.working_bytes = working_bytes, .decode = decode_kronecker};
    if (!inner || !outer || !block)
        return NULL;
    if (!tensor_check_floats(inner, err))
        return NULL;
    if (!tensor_check_floats(outer, err) || !tensor_check_floats(block, err))
        return NULL;
    const Kronecker layout = {
        .inner = inner,
        .outer = outer,
        .block = block,
        .blocks_across = outer->shape.dims[1],
        .block_rows = block->shape.dims[0],
        .block_columns = block->shape.dims[1],
        .scale = scale,
    };
    Tensor *tensor = tensor_keep(inner, arena, err);
    if (!tensor)
        return NULL;
    tensor->decoder = &decoder;
    tensor->granule = round_up(inner->granule, layout.blocks_across * layout.block_columns);
    tensor->layout = arena_copy(arena, &layout, sizeof layout, err);
    return tensor->layout ? tensor : NULL;
}
