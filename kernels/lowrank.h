/* These kernels add a low-rank product to a matrix: the 4-bit one of SVDQuant, or floats under an adapter. */
#pragma once

#include "kernels/tiles.h"

/* These sizes make twelve vectors of sums, which with their operands fill the sixteen registers of AVX2. */
enum { LOWRANK_ROWS = 6, LOWRANK_PANEL = 16 };

/* A panel is LOWRANK_PANEL columns: each of their `rank` rows of the right factor, and then their divisors. */
static inline size_t lowrank_panel_floats(size_t rank)
{
    return (rank + 1) * LOWRANK_PANEL;
}

/* A tile is up to LOWRANK_ROWS rows of the matrix. Each pointer is to column 0 of the first row. */
typedef struct {
    size_t rows, rank, group;
    const uint8_t *codes;
    size_t row_bytes;
    const float *scales;
    size_t row_scales;
    const float *left; /* `rank` for each row */
    const float *panels;
} LowRankTile;

/* Holds up to LOWRANK_ROWS rows of floats, and their update. Each pointer is to the first column of the first row. */
typedef struct {
    size_t rows, rank;
    const float *base;
    size_t base_stride;
    const float *left;   /* `rank` for each row */
    const float *panels; /* without divisors */
    float scale;
} LowRankUpdate;

typedef struct {
    /* Writes each row from column `first`. That and the count are whole panels. */
    void (*decode)(const LowRankTile *tile, size_t first, const TileOutput *out);
    /* The count is whole panels. */
    void (*merge)(const LowRankUpdate *update, const TileOutput *out);
} LowRankKernels;

SIMD_DECLARE(LowRankKernels, lowrank_kernels);
