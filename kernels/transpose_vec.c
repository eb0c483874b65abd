#include "kernels/transpose.h"
#include "kernels/vec.h"

enum { BLOCK_BYTES = 32 };

ALWAYS_INLINE void transpose_words(const uint8_t *in, size_t in_stride, uint8_t *out, size_t out_stride)
{
    F32x8 block[8];
#pragma GCC unroll 8
    for (size_t j = 0; j < 8; j++)
        block[j] = LOAD(F32x8, in + j * in_stride);
    vec_transpose(block);
#pragma GCC unroll 8
    for (size_t j = 0; j < 8; j++)
        VEC_STORE(out + j * out_stride, block[j]);
}

/* Each half of the vectors is a square, which as many zips as it has bits in its size transpose. */
ALWAYS_INLINE void transpose_small(size_t size, const uint8_t *in, size_t in_stride, uint8_t *out, size_t out_stride)
{
    const size_t lines = 16 / size;
    U8x32 block[16], zipped[16];
#pragma GCC unroll 16
    for (size_t j = 0; j < lines; j++)
        block[j] = LOAD(U8x32, in + j * in_stride);
#pragma GCC unroll 4
    for (size_t round = 1; round < lines; round *= 2) {
#pragma GCC unroll 8
        for (size_t j = 0; j < lines / 2; j++) {
            U16x16 pairs[2];
            vec_zip_u8(block[j], block[j + lines / 2], zipped + 2 * j);
            vec_zip_u16((U16x16)block[j], (U16x16)block[j + lines / 2], pairs);
            zipped[2 * j] = size == 1 ? zipped[2 * j] : (U8x32)pairs[0];
            zipped[2 * j + 1] = size == 1 ? zipped[2 * j + 1] : (U8x32)pairs[1];
        }
#pragma GCC unroll 16
        for (size_t j = 0; j < lines; j++)
            block[j] = zipped[j];
    }
#pragma GCC unroll 16
    for (size_t j = 0; j < lines; j++) {
        memcpy(out + j * out_stride, &block[j], 16);
        memcpy(out + (lines + j) * out_stride, (const uint8_t *)&block[j] + 16, 16);
    }
}

ALWAYS_INLINE void transpose_as(size_t size, const uint8_t *in, size_t in_stride, size_t lines, size_t width,
                                uint8_t *out, size_t out_stride)
{
    const size_t block_lines = size == 4 ? 8 : 16 / size, block_width = BLOCK_BYTES / size;
    const size_t whole_lines = lines - lines % block_lines, whole_width = width - width % block_width;
    for (size_t item = 0; item < whole_width; item += block_width) {
        for (size_t line = 0; line < whole_lines; line += block_lines) {
            const uint8_t *from = in + line * in_stride + size * item;
            if (size == 4)
                transpose_words(from, in_stride, out + item * out_stride + size * line, out_stride);
            else
                transpose_small(size, from, in_stride, out + item * out_stride + size * line, out_stride);
        }
    }
    if (whole_width < width)
        transpose_kernels_scalar.transpose(size, in + size * whole_width, in_stride, whole_lines, width - whole_width,
                                           out + whole_width * out_stride, out_stride);
    if (whole_lines < lines)
        transpose_kernels_scalar.transpose(size, in + whole_lines * in_stride, in_stride, lines - whole_lines, width,
                                           out + size * whole_lines, out_stride);
}

static void transpose(size_t item_bytes, const uint8_t *in, size_t in_stride, size_t lines, size_t width, uint8_t *out,
                      size_t out_stride)
{
    if (item_bytes == 1)
        transpose_as(1, in, in_stride, lines, width, out, out_stride);
    else if (item_bytes == 2)
        transpose_as(2, in, in_stride, lines, width, out, out_stride);
    else
        transpose_as(4, in, in_stride, lines, width, out, out_stride);
}

const TransposeKernels SIMD_VECTOR(transpose_kernels) = {transpose};
