#include "kernels/distances.h"

#include <math.h>

#include "kernels/numbers.h"

static DistanceLanes compare(const float *a, const float *b, size_t count)
{
    DistanceLanes sums = {0};
    for (size_t i = 0; i < count; i++) {
        const size_t lane = i % DISTANCE_LANES;
        const double x = a[i];
        const double y = b[i];
        const double error = x - y;
        sums.squared_errors[lane] = fma(error, error, sums.squared_errors[lane]);
        sums.squares[0][lane] += x * x;
        sums.squares[1][lane] += y * y;
        sums.products[lane] += x * y;
        sums.largest_errors[lane] = fabs(error) > sums.largest_errors[lane] ? fabs(error) : sums.largest_errors[lane];
        sums.differing += x != y ? 1 : 0;
    }
    return sums;
}

static bool reaches(const float *values, size_t count, uint32_t bits)
{
    for (size_t i = 0; i < count; i++) {
        if ((LOAD(uint32_t, values + i) & INT32_MAX) >= bits)
            return true;
    }
    return false;
}

static bool halves_reach(const uint16_t *values, size_t count, uint16_t bits)
{
    for (size_t i = 0; i < count; i++) {
        if ((values[i] & INT16_MAX) >= bits)
            return true;
    }
    return false;
}

const DistanceKernels distance_kernels_scalar = {
    .compare = compare,
    .reaches = reaches,
    .halves_reach = halves_reach,
};
