/* These kernels decode codes that are stored transposed, eight output rows at a time. */
#pragma once

#include "kernels/nibbles.h"

enum { TILE_ROWS = 8, TILE_ROWS_STEP = 64 };

typedef enum {
    TILE_STREAMS,          /* each row is a bit stream of 2 to 8-bit codes; word i of row r is word 8 * i + r */
    TILE_NIBBLES,          /* word c holds column c: the even rows in its low half, the odd ones in its high half */
    TILE_NIBBLES_IN_ORDER, /* word c holds column c, with row r in nibble r */
} TileLayout;

/* Flipping these adds 8 to each nibble in two's complement. */
#define TILE_NIBBLE_SIGNS 0x88888888U

/* Returns where a row's nibble is in a word. */
static inline unsigned tile_nibble_shift(TileLayout layout, unsigned row)
{
    return layout == TILE_NIBBLES_IN_ORDER ? 4 * row : 4 * (row / 2) + 16 * (row % 2);
}

typedef struct {
    TileLayout layout;
    unsigned bits;
    const uint8_t *words;
    const uint32_t *group_of;    /* each column */
    const float *scales, *zeros; /* for each group, those of its TILE_ROWS rows; zeros are whole numbers */
    bool is_signed;              /* for nibbles: a code counts as its value plus 8 */
} Tile;

/* The output has `count` columns of each row, a multiple of 8. Row r begins at value r * stride. */
typedef struct {
    void *values;
    size_t count, stride;
    FloatFormat format; /* one of the FLOAT_OUTPUTS */
} TileOutput;

typedef struct {
    /* Writes (code - zero) * scale, from column `first`, a multiple of 8. */
    void (*zero_point)(const Tile *tile, size_t first, const TileOutput *out);
    /* Writes E2M1(nibble r of word c) * scales[c]. */
    void (*e2m1)(const uint8_t *words, const float *scales, const TileOutput *out);
    /* Regroups 4-bit codes as a stream for each row, `stride` bytes apart, which the kernel of nibbles.h can decode
     * with tile_row_order(). `columns` is a multiple of TILE_ROWS_STEP. Signed codes come out as their value plus 8. */
    void (*to_rows)(const Tile *tile, size_t columns, uint8_t *rows, size_t stride);
} TileKernels;

NibbleOrder tile_row_order(TileLayout layout);

SIMD_DECLARE(TileKernels, tile_kernels);
