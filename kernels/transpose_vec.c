#include "kernels/transpose.h"
#include "kernels/vec_wide.h"

/* A square has sixteen bytes a side, or is one item if that is longer. A block is as many squares, one below the other,
 * as fill a vector. */
enum { SQUARE_BYTES = 16, PREFETCHED_ITEMS = 16 };

ALWAYS_INLINE size_t items_in_side(size_t item_bytes)
{
    return item_bytes < SQUARE_BYTES ? SQUARE_BYTES / item_bytes : 1;
}

/* Zipping line i with line i + side / 2, once for each bit of the side, transposes a square. Each line of the result
 * is stored as one whole vector, since such lines are far apart and often compete for one set of the L1 cache. */
ALWAYS_INLINE void transpose_block(size_t item_bytes, bool streams, const uint8_t *in, size_t in_stride, uint8_t *out,
                                   size_t out_stride)
{
    const size_t side = items_in_side(item_bytes);
    WideLongs lines[SQUARE_BYTES];
    WideLongs zipped[SQUARE_BYTES];
#pragma GCC unroll 16
    for (size_t i = 0; i < side; i++)
        lines[i] = wide_load_pieces(side * item_bytes, in + i * in_stride, side * in_stride);
#pragma GCC unroll 4
    for (size_t round = 1; round < side; round *= 2) {
#pragma GCC unroll 8
        for (size_t i = 0; i < side / 2; i++)
            wide_zip(item_bytes, lines[i], lines[i + side / 2], zipped + 2 * i);
#pragma GCC unroll 16
        for (size_t i = 0; i < side; i++)
            lines[i] = zipped[i];
    }
#pragma GCC unroll 16
    for (size_t i = 0; i < side; i++) {
        if (streams) {
            wide_stream(out + i * out_stride, lines[i]);
            continue;
        }
        /* The processor does not foresee stores that jump like this. A prefetch past the end is harmless. */
        __builtin_prefetch(out + (i + PREFETCHED_ITEMS) * out_stride, 1, 2);
        VEC_STORE(out + i * out_stride, lines[i]);
    }
}

ALWAYS_INLINE void transpose_as(size_t item_bytes, bool streams, const uint8_t *in, size_t in_stride, size_t lines,
                                size_t width, uint8_t *out, size_t out_stride)
{
    const size_t side = items_in_side(item_bytes);
    const size_t block_lines = WIDE_BYTES / item_bytes;
    const size_t whole_lines = lines - lines % block_lines;
    const size_t whole_width = width - width % side;
    for (size_t item = 0; item < whole_width; item += side) {
        for (size_t line = 0; line < whole_lines; line += block_lines)
            transpose_block(item_bytes, streams, in + line * in_stride + item_bytes * item, in_stride,
                            out + item * out_stride + item_bytes * line, out_stride);
    }
    if (whole_width < width)
        transpose_kernels_scalar.transpose(item_bytes, in + item_bytes * whole_width, in_stride, whole_lines,
                                           width - whole_width, out + whole_width * out_stride, out_stride);
    if (whole_lines < lines)
        transpose_kernels_scalar.transpose(item_bytes, in + whole_lines * in_stride, in_stride, lines - whole_lines,
                                           width, out + item_bytes * whole_lines, out_stride);
}

ALWAYS_INLINE void transpose_any(size_t item_bytes, bool streams, const uint8_t *in, size_t in_stride, size_t lines,
                                 size_t width, uint8_t *out, size_t out_stride)
{
    if (item_bytes == 1)
        transpose_as(1, streams, in, in_stride, lines, width, out, out_stride);
    else if (item_bytes == 2)
        transpose_as(2, streams, in, in_stride, lines, width, out, out_stride);
    else if (item_bytes == 4)
        transpose_as(4, streams, in, in_stride, lines, width, out, out_stride);
    else
        transpose_as(32, streams, in, in_stride, lines, width, out, out_stride);
}

static void transpose(size_t item_bytes, const uint8_t *in, size_t in_stride, size_t lines, size_t width, uint8_t *out,
                      size_t out_stride)
{
    transpose_any(item_bytes, false, in, in_stride, lines, width, out, out_stride);
}

/* Streaming part of a cache line is slower than an ordinary store, so each vector must be a whole one. */
static void transpose_to_memory(size_t item_bytes, const uint8_t *in, size_t in_stride, size_t lines, size_t width,
                                uint8_t *out, size_t out_stride)
{
    const bool is_aligned = (uintptr_t)out % CACHE_LINE_BYTES == 0 && out_stride % CACHE_LINE_BYTES == 0;
    if (!is_aligned || (int)WIDE_BYTES < (int)CACHE_LINE_BYTES) {
        transpose(item_bytes, in, in_stride, lines, width, out, out_stride);
        return;
    }
    transpose_any(item_bytes, true, in, in_stride, lines, width, out, out_stride);
    wide_end_streams();
}

const TransposeKernels SIMD_VECTOR(transpose_kernels) = {
    .transpose = transpose,
    .transpose_to_memory = transpose_to_memory,
};
