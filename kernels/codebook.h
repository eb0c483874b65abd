/* Vector quantization: indices that each choose a short vector, which runs down one column of a matrix. */
#pragma once

#include "kernels/floats.h"

enum { GATHER_LANES = 8, GATHER_STEP = 8 };

/* A bit stream of codes, lowest bit first, and the index in each of them. */
typedef struct {
    unsigned code_bits;   /* 1 to 32 */
    unsigned shift, bits; /* of the index: 1 to 16 bits, inside the code */
} IndexField;

/* Part of each vector of a row of columns. Offsets count elements and are in stored order. */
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
    /* offsets[i] = base + index i * length. Returns the highest index. */
    uint32_t (*locate)(const uint8_t *codes, IndexField field, size_t count, uint32_t base, uint32_t length,
                       uint32_t *offsets);
    /* Writes a row of `count` values for each lane, one after the other. `count` is a multiple of GATHER_STEP. */
    void (*gather)(const Gather *gather, size_t count, float *out);
    /* value * scale + shift in place, each step rounded. Value i takes scale and shift i * step; `step` is 0 or 1. */
    void (*rescale)(const float *scales, const float *shifts, size_t step, size_t count, float *values);
} CodebookKernels;

SIMD_DECLARE(CodebookKernels, codebook_kernels);
