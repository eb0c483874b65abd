#include "kernels/moments.h"

#include <stdlib.h>

static Moments measure(const int8_t *codes, size_t count, uint8_t peak)
{
    Moments moments = {0};
    for (size_t i = 0; i < count; i++) {
        moments.squares += (uint64_t)(codes[i] * codes[i]);
        moments.has_peak |= abs(codes[i]) == peak;
    }
    return moments;
}

static void add_squares(const int8_t *codes, size_t count, float weight, float *sums)
{
    for (size_t i = 0; i < count; i++)
        sums[i] += (float)(codes[i] * codes[i]) * weight;
}

const MomentKernels moment_kernels_scalar = {.measure = measure, .add_squares = add_squares};
