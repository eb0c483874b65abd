#include "kernels/butterflies.h"

static void hadamard(float *values, size_t count, size_t run)
{
    for (size_t d = 1; d < run; d *= 2) {
        for (size_t i = 0; i < count; i++) {
            if (i & d)
                continue;
            const float a = values[i];
            const float b = values[i + d];
            values[i] = a + b;
            values[i + d] = a - b;
        }
    }
}

static void convrot(float *values, size_t count, size_t run)
{
    for (size_t d = 1; d < run; d *= 4) {
        for (size_t i = 0; i < count; i++) {
            if (i & 3 * d)
                continue;
            const float four[4] = {values[i], values[i + d], values[i + 2 * d], values[i + 3 * d]};
            const float sum = (four[0] + four[2]) + (four[1] + four[3]);
            for (size_t j = 0; j < 4; j++)
                values[i + j * d] = sum - 2 * four[3 - j];
        }
    }
}

ALWAYS_INLINE float clamp_to_byte(float value)
{
    if (value > 127)
        return 127;
    return value < -127 ? -127 : value;
}

static void round_to_bytes(float *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        values[i] = (clamp_to_byte(values[i]) + BUTTERFLY_ROUNDER) - BUTTERFLY_ROUNDER;
}

const ButterflyKernels butterfly_kernels_scalar = {
    .hadamard = hadamard,
    .convrot = convrot,
    .round_to_bytes = round_to_bytes,
};
