#include "kernels/transpose.h"

#include <string.h>

static void transpose(size_t item_bytes, const uint8_t *in, size_t in_stride, size_t lines, size_t width, uint8_t *out,
                      size_t out_stride)
{
    /* Unrolling gives each size its own loop. */
#pragma GCC unroll 6
    for (size_t size = 1; size <= 32; size *= 2) {
        for (size_t item = 0; size == item_bytes && item < width; item++) {
            for (size_t line = 0; line < lines; line++)
                memcpy(out + item * out_stride + size * line, in + line * in_stride + size * item, size);
        }
    }
}

const TransposeKernels transpose_kernels_scalar = {.transpose = transpose, .transpose_to_memory = transpose};
