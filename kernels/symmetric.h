/* These kernels prepare symmetric codes for kernels/codes.h: they restore the rows and the sign, and check the scales.
 */
#pragma once

#include "kernels/simd.h"

/* A tile's rows take turns, each giving `run` bytes: byte c of row r is at (c / run * rows + r) * run + c % run. */
typedef struct {
    size_t rows, run;
    size_t columns; /* a multiple of `run` */
} InterleavedRows;

typedef struct {
    /* Puts row r at out + r * stride. */
    void (*untile)(InterleavedRows tile, const uint8_t *in, uint8_t *out, size_t stride);
    /* Writes (code ^ flip) - zero, modulo 256. */
    void (*to_signed)(const uint8_t *codes, size_t count, uint8_t flip, uint8_t zero, int8_t *out);
    /* Returns how many scales come before the first that is negative, infinite or NaN. */
    size_t (*count_sound_scales)(const float *scales, size_t count);
} SymmetricKernels;

SIMD_DECLARE(SymmetricKernels, symmetric_kernels);
