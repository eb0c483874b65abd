/* These kernels rotate each run of values in place, without the normalizing factor. */
#pragma once

#include "kernels/simd.h"

/* `count` is a multiple of `run`. */
typedef struct {
    /* Applies the Walsh-Hadamard transform to runs whose length is a power of two. For d = 1, 2, 4..., each pair (a, b)
     * that is d apart becomes (a + b, a - b). */
    void (*hadamard)(float *values, size_t count, size_t run);
    /* Applies ComfyUI's rotation to runs whose length is a power of four. For d = 1, 4, 16..., each four (a, b, c, e)
     * that are d apart become their sum less 2e, 2c, 2b and 2a. */
    void (*convrot)(float *values, size_t count, size_t run);
    /* Clamps to [-127, 127] and rounds to the nearest integer, with ties to even. */
    void (*round_to_bytes)(float *values, size_t count);
} ButterflyKernels;

/* Adding this leaves no fraction, and subtracting it again is exact. */
#define BUTTERFLY_ROUNDER 0x1.8p23F

SIMD_DECLARE(ButterflyKernels, butterfly_kernels);
