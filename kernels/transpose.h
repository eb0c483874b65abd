/* This kernel transposes matrices of items of 1, 2, 4 or 32 bytes. */
#pragma once

#include "base/arith.h"
#include "kernels/simd.h"

/* Every level has vectors for this many bytes of the result, and leaves a shorter rest to the scalar code. */
enum { TRANSPOSE_STEP_BYTES = 64 };

enum { CACHE_LINE_BYTES = 64 };

/* The input is `lines` lines of `width` items. Strides are in bytes. */
typedef void Transpose(size_t item_bytes, const uint8_t *in, size_t in_stride, size_t lines, size_t width, uint8_t *out,
                       size_t out_stride);

typedef struct {
    Transpose *transpose;
    /* This is for a result that would leave the CPU's cache before it is read, and so had better not enter it. */
    Transpose *transpose_to_memory;
} TransposeKernels;

SIMD_DECLARE(TransposeKernels, transpose_kernels);

/* Gives a stride for lines of that length that is an odd number of cache lines, so that they spread over the sets of
 * the CPU's cache. */
static inline uint64_t staggered_stride(uint64_t line_bytes)
{
    return round_up(line_bytes, CACHE_LINE_BYTES) | CACHE_LINE_BYTES;
}
