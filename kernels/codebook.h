/* These kernels decode vector quantization, in which each index chooses a short vector that runs down one column of a
 * matrix. */
#pragma once

#include "kernels/floats.h"

enum { GATHER_LANES = 8, GATHER_STEP = 8 };

/* Says where the index is in each code of a bit stream. The stream has its lowest bit first. */
typedef struct {
    unsigned code_bits;   /* 1 to 32 */
    unsigned shift, bits; /* of the index: 1 to 16 bits, inside the code */
} IndexField;

/* Describes part of each vector of a row of columns. Offsets count elements and are in stored order. */
typedef struct {
    FloatFormat format; /* of `centroids`: F16, BF16 or F32 */
    const uint8_t *centroids;
    const uint32_t *offsets;
    const float *residuals; /* or NULL */
    const uint32_t *residual_offsets;
    const uint32_t *order; /* the stored place of each column */
    size_t lanes;          /* 1 to GATHER_LANES */
} Gather;

typedef struct {
    /* Sets offsets[i] = base + index[i] * length, and returns the highest index. */
    uint32_t (*locate)(const uint8_t *codes, IndexField field, size_t count, uint32_t base, uint32_t length,
                       uint32_t *offsets);
    /* Writes a row of `count` values for each lane, one after the other. `count` is a multiple of GATHER_STEP. */
    void (*gather)(const Gather *gather, size_t count, float *out);
    /* Computes value * scale + shift in place, rounding after each operation. Value i takes the scale and shift at i *
     * step, where `step` is 0 or 1. */
    void (*rescale)(const float *scales, const float *shifts, size_t step, size_t count, float *values);
} CodebookKernels;

SIMD_DECLARE(CodebookKernels, codebook_kernels);
