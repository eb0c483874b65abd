/* These kernels decode ExLlama's two formats: the trellises of EXL3, and the sorted columns of EXL2. */
#pragma once

#include "kernels/tiles.h"

enum { EXL3_BLOCK = 128, EXL3_TILE = 16 };

/* A state of 16 bits gives x = state * multiplier + addend, and x gives a half float. */
typedef struct {
    bool sums_bytes; /* The value comes from the sum of x's bytes, and not of its two masked halves. */
    uint32_t multiplier, addend;
} Exl3Codebook;

#define EXL3_HALVES_MASK 0x8fff8fffU
#define EXL3_HALVES_BITS 0x3b603b60U
#define EXL3_SUM_STEP (1774.0F / 262144)
#define EXL3_SUM_OFFSET (1329.0F / 128)

/* Says where a column's code is in the bit stream of each row. */
typedef struct {
    uint32_t position;
    uint16_t group, bits;
} Exl2Column;

/* Word i of row r is word 8 * i + r, and so is the scale of group i. */
typedef struct {
    const uint8_t *words;
    const Exl2Column *columns;
    const float *scales;
} Exl2Tile;

typedef struct {
    /* Decodes a square of EXL3_BLOCK weights a side into rows. Its tiles are stored down each column of tiles in turn.
     * A weight has half_bits / 2 bits, which is a whole number up to 8, or is below 4. */
    void (*block)(const Exl3Codebook *codebook, unsigned half_bits, const uint8_t *tiles, float *out);
    /* The count is a multiple of 8. */
    void (*values)(const Exl3Codebook *codebook, const uint16_t *states, size_t count, float *out);
    /* Writes (values[i] * columns[i]) * row. */
    void (*scale)(const float *values, const float *columns, float row, size_t count, FloatFormat output, void *out);
    /* Writes (code - 2^(bits - 1)) * scale as a half float, from column `first`, a multiple of 8. */
    void (*columns)(const Exl2Tile *tile, size_t first, const TileOutput *out);
} ExllamaKernels;

SIMD_DECLARE(ExllamaKernels, exllama_kernels);
