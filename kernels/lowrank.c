#include "kernels/lowrank.h"

#include <math.h>

/* Computes one row of a panel's product. Each sum starts at zero and takes its terms in order, with a fused
 * multiply-add. */
static void multiply(const float *left, size_t rank, const float *right, float sums[LOWRANK_PANEL])
{
    for (size_t i = 0; i < LOWRANK_PANEL; i++)
        sums[i] = 0;
    for (size_t k = 0; k < rank; k++, right += LOWRANK_PANEL) {
        for (size_t i = 0; i < LOWRANK_PANEL; i++)
            sums[i] = fmaf(left[k], right[i], sums[i]);
    }
}

static void store(const float values[LOWRANK_PANEL], const TileOutput *out, size_t row, size_t column)
{
    float_kernels_scalar.narrow(out->format, values, LOWRANK_PANEL,
                                (uint8_t *)out->values + (row * out->stride + column) * float_bytes(out->format));
}

/* A byte holds two columns, the even one in its low nibble.
 *
 *     out[r][j] = (sum of left[r][k] * right[k][j] + (nibble - 8) * scales[r][j / group]) / divisor[j]
 *
 * The last product is fused too. */
static void decode_panel(const LowRankTile *tile, size_t row, size_t first, float *out)
{
    const float *right = tile->panels + first / LOWRANK_PANEL * lowrank_panel_floats(tile->rank);
    const float *divisors = right + tile->rank * LOWRANK_PANEL;
    float sums[LOWRANK_PANEL];
    multiply(tile->left + row * tile->rank, tile->rank, right, sums);
    for (size_t i = 0, j = first; i < LOWRANK_PANEL; i++, j++) {
        const int nibble = tile->codes[row * tile->row_bytes + j / 2] >> j % 2 * 4 & 15;
        const float scale = tile->scales[row * tile->row_scales + j / tile->group];
        out[i] = fmaf((float)(nibble - 8), scale, sums[i]) / divisors[i];
    }
}

static void decode(const LowRankTile *tile, size_t first, const TileOutput *out)
{
    for (size_t j = 0; j < out->count; j += LOWRANK_PANEL) {
        for (size_t row = 0; row < tile->rows; row++) {
            float values[LOWRANK_PANEL];
            decode_panel(tile, row, first + j, values);
            store(values, out, row, j);
        }
    }
}

/*     out[r][j] = base[r][j] + (sum of left[r][k] * right[k][j]) * scale
 *
 * The last product is fused too. */
static void merge(const LowRankUpdate *update, const TileOutput *out)
{
    for (size_t j = 0; j < out->count; j += LOWRANK_PANEL) {
        for (size_t row = 0; row < update->rows; row++) {
            float values[LOWRANK_PANEL];
            multiply(update->left + row * update->rank, update->rank, update->panels + j * update->rank, values);
            for (size_t i = 0; i < LOWRANK_PANEL; i++)
                values[i] = fmaf(values[i], update->scale, update->base[row * update->base_stride + j + i]);
            store(values, out, row, j);
        }
    }
}

const LowRankKernels lowrank_kernels_scalar = {.decode = decode, .merge = merge};
