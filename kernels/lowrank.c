#include "kernels/lowrank.h"

#include <math.h>

/* A byte holds two columns, the even one in its low nibble.
 *
 *     out[r][j] = (sum of left[r][k] * right[k][j] + (nibble - 8) * scales[r][j / group]) / divisor[j]
 *
 * The sum starts at zero and takes each product, in the order written, with a fused multiply-add. */
static void decode_panel(const LowRankTile *tile, size_t row, size_t first, float *out)
{
    const float *right = tile->panels + first / LOWRANK_PANEL * lowrank_panel_floats(tile->rank);
    float sums[LOWRANK_PANEL] = {0};
    for (size_t k = 0; k < tile->rank; k++, right += LOWRANK_PANEL) {
        for (size_t i = 0; i < LOWRANK_PANEL; i++)
            sums[i] = fmaf(tile->left[row * tile->rank + k], right[i], sums[i]);
    }
    for (size_t i = 0, j = first; i < LOWRANK_PANEL; i++, j++) {
        const int nibble = tile->codes[row * tile->row_bytes + j / 2] >> j % 2 * 4 & 15;
        out[i] = fmaf((float)(nibble - 8), tile->scales[row * tile->row_scales + j / tile->group], sums[i]) / right[i];
    }
}

static void decode(const LowRankTile *tile, size_t first, const TileOutput *out)
{
    for (size_t j = 0; j < out->count; j += LOWRANK_PANEL) {
        for (size_t row = 0; row < tile->rows; row++) {
            float values[LOWRANK_PANEL];
            decode_panel(tile, row, first + j, values);
            float_kernels_scalar.narrow(out->format, values, LOWRANK_PANEL,
                                        (uint8_t *)out->values + (row * out->stride + j) * float_bytes(out->format));
        }
    }
}

const LowRankKernels lowrank_kernels_scalar = {decode};
