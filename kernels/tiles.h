/* Codes that are stored transposed, decoded eight output rows at a time. */
#pragma once

#include "kernels/floats.h"

enum { TILE_ROWS = 8 };

typedef enum {
    TILE_STREAMS, /* each row is a bit stream of 2, 3, 4 or 8-bit codes; word i of row r is word 8 * i + r */
    TILE_NIBBLES, /* word c holds column c: the even rows in its low half, the odd ones in its high half */
} TileLayout;

/* Where a row's nibble is in a word of TILE_NIBBLES. */
static inline unsigned tile_nibble_shift(unsigned row)
{
    return 4 * (row / 2) + 16 * (row % 2);
}

/* What the columns of one group share, for each row. */
typedef struct {
    float scales[TILE_ROWS];
    int32_t zeros[TILE_ROWS];
} TileGroup;

typedef struct {
    TileLayout layout;
    unsigned bits;
    const uint8_t *words;
    const uint32_t *group_of; /* each column */
    const TileGroup *groups;
} Tile;

/* `count` columns of each row, a multiple of 8; row r begins at value r * stride. */
typedef struct {
    void *values;
    size_t count, stride;
    FloatFormat format; /* one of the FLOAT_OUTPUTS */
} TileOutput;

typedef struct {
    /* (code - zero) * scale, from column `first`, a multiple of 8. */
    void (*zero_point)(const Tile *tile, size_t first, const TileOutput *out);
    /* E2M1(nibble r of word c) * scales[c]. */
    void (*e2m1)(const uint8_t *words, const float *scales, const TileOutput *out);
    /* Transposes `lines` lines of `width` 32-bit words. Strides are in bytes. */
    void (*transpose)(const uint8_t *in, size_t in_stride, size_t lines, size_t width, uint8_t *out, size_t out_stride);
} TileKernels;

SIMD_DECLARE(TileKernels, tile_kernels);
