/* Values that are fetched and not computed: sums of codebook entries, and the kept values of sparse rows. */
#pragma once

#include <stdint.h>

#include "kernels/floats.h"

/* A row of blocks. Each has a code for each codebook, of which only the bits below `size` count. */
typedef struct {
    FloatFormat format; /* of the entries: F16, BF16 or F32 */
    const uint8_t *entries;
    size_t codebooks, size; /* the second is a power of two */
    size_t stride, width;   /* from one entry to the next, and of a block */
    const uint8_t *codes;
    size_t code_bytes; /* 1, 2 or 4 */
    float scale;
} Additive;

typedef struct {
    /* (0 + the entry of codebook 0 + that of 1...) * scale, for whole blocks. */
    void (*add_entries)(const Additive *row, size_t count, FloatFormat output, void *out);
    /* Of a bit stream, lowest first. */
    size_t (*count_bits)(const uint8_t *mask, size_t count);
    /* The next kept item for each set bit, and zeros for each other. Items have 1, 2 or 4 bytes. */
    void (*expand)(const uint8_t *mask, const uint8_t *kept, size_t item_bytes, size_t count, uint8_t *out);
} LookupKernels;

SIMD_DECLARE(LookupKernels, lookup_kernels);
