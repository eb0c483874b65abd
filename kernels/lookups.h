/* These kernels look values up: sums of codebook entries, and the kept values of sparse rows. */
#pragma once

#include <stdint.h>

#include "kernels/floats.h"

/* A row of blocks. Each has a code for each codebook, of which only the bits below `size` count. */
typedef struct {
    FloatFormat format; /* of the entries: F16, BF16 or F32 */
    const uint8_t *entries;
    size_t codebooks;
    size_t size;   /* the entries in a codebook, a power of two */
    size_t stride; /* the elements from one entry to the next */
    size_t width;  /* the elements in a block */
    const uint8_t *codes;
    size_t code_bytes; /* 1, 2 or 4 */
    float scale;
} AdditiveRow;

typedef struct {
    /* Writes (0 + the entry of codebook 0 + that of 1...) * scale, for whole blocks. */
    void (*add_entries)(const AdditiveRow *row, size_t count, FloatFormat output, void *out);
    /* Counts the set bits among the first `count` of a stream that has its lowest bit first. */
    size_t (*count_bits)(const uint8_t *mask, size_t count);
    /* Writes the next kept item for each set bit, and zeros for each clear one. Items have 1, 2 or 4 bytes. */
    void (*expand)(const uint8_t *mask, const uint8_t *kept, size_t item_bytes, size_t count, uint8_t *out);
} LookupKernels;

SIMD_DECLARE(LookupKernels, lookup_kernels);
