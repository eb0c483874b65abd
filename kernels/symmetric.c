#include "kernels/symmetric.h"

#include <float.h>

static void untile(InterleavedRows tile, const uint8_t *in, uint8_t *out, size_t stride)
{
    for (size_t column = 0; column < tile.columns; column += tile.run) {
        for (size_t row = 0; row < tile.rows; row++) {
            for (size_t i = 0; i < tile.run; i++)
                out[row * stride + column + i] = *in++;
        }
    }
}

static void to_signed(const uint8_t *codes, size_t count, uint8_t flip, uint8_t zero, int8_t *out)
{
    for (size_t i = 0; i < count; i++)
        out[i] = (int8_t)((codes[i] ^ flip) - zero);
}

static size_t count_sound_scales(const float *scales, size_t count)
{
    size_t i = 0;
    while (i < count && scales[i] >= 0 && scales[i] <= FLT_MAX)
        i++;
    return i;
}

const SymmetricKernels symmetric_kernels_scalar = {
    .untile = untile,
    .to_signed = to_signed,
    .count_sound_scales = count_sound_scales,
};
