/* These kernels sum the squares of signed codes, for formats/inference. */
#pragma once

#include "kernels/simd.h"

enum { MOMENTS_MAX_CODES = 1 << 20 };

typedef struct {
    uint64_t squares;
    bool has_peak;
} Moments;

typedef struct {
    /* Measures at most MOMENTS_MAX_CODES codes. `peak` is a magnitude to look for, and is not 0. */
    Moments (*measure)(const int8_t *codes, size_t count, uint8_t peak);
    /* sums[i] += codes[i]^2 * weight */
    void (*add_squares)(const int8_t *codes, size_t count, float weight, float *sums);
} MomentKernels;

SIMD_DECLARE(MomentKernels, moment_kernels);
