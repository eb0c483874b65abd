/* This kernel transposes matrices of items of 1, 2 or 4 bytes. */
#pragma once

#include "kernels/simd.h"

/* Every level has vectors for this many bytes of the result, and leaves a shorter rest to the scalar code. */
enum { TRANSPOSE_STEP_BYTES = 64 };

typedef struct {
    /* The input is `lines` lines of `width` items. Strides are in bytes. */
    void (*transpose)(size_t item_bytes, const uint8_t *in, size_t in_stride, size_t lines, size_t width, uint8_t *out,
                      size_t out_stride);
} TransposeKernels;

SIMD_DECLARE(TransposeKernels, transpose_kernels);
