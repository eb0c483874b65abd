#include "lib/jobs/distance.h"

#include <math.h>

#include "kernels/distances.h"
#include "tensor/values.h"

/* `error` comes separately because two large integers can differ and still be the same double. */
static inline void add_pair(Sums *sums, double a, double b, double error)
{
    if (!isfinite(error)) {
        const bool differs = a != b && !(isnan(a) && isnan(b));
        sums->differing += differs;
        sums->nonfinite += differs;
        return;
    }
    sums->finite++;
    sums->differing += error != 0;
    sums->squared_error += error * error;
    sums->max_error = fabs(error) > sums->max_error ? fabs(error) : sums->max_error;
    sums->squares[0] += a * a;
    sums->squares[1] += b * b;
    sums->product += a * b;
}

void sums_add(Sums *sums, const Sums *more)
{
    sums->squared_error += more->squared_error;
    sums->max_error = fmax(sums->max_error, more->max_error);
    sums->squares[0] += more->squares[0];
    sums->squares[1] += more->squares[1];
    sums->product += more->product;
    sums->finite += more->finite;
    sums->differing += more->differing;
    sums->nonfinite += more->nonfinite;
}

/* Returns empty sums if any element is not finite, so that the caller measures them all one by one. */
static Sums measure_floats(SimdLevel simd, const float *a, const float *b, size_t count)
{
    const DistanceLanes lanes = SIMD_PICK(distance_kernels, simd)->compare(a, b, count);
    Sums sums = {.finite = count, .differing = lanes.differing};
    for (size_t i = 0; i < DISTANCE_LANES; i++) {
        const Sums lane = {
            .squared_error = lanes.squared_errors[i],
            .max_error = lanes.largest_errors[i],
            .squares = {lanes.squares[0][i], lanes.squares[1][i]},
            .product = lanes.products[i],
        };
        sums_add(&sums, &lane);
    }
    return isfinite(sums.squared_error) ? sums : (Sums){0};
}

Sums sums_measure(SimdLevel simd, const ElementType types[2], const uint8_t *const values[2], size_t count)
{
    const bool are_floats = types[0] == TYPE_F32 && types[1] == TYPE_F32;
    /* The kernel takes floats in whole groups of eight, and the loop below takes whatever it has not counted. */
    const size_t kernel_count = are_floats ? count / 8 * 8 : 0;
    Sums sums = measure_floats(simd, (const float *)values[0], (const float *)values[1], kernel_count);
    for (size_t i = sums.finite; i < count; i++) {
        const long double a = value_at(types[0], values[0], i);
        const long double b = value_at(types[1], values[1], i);
        add_pair(&sums, (double)a, (double)b, (double)(a - b));
    }
    return sums;
}

Distance sums_distance(const Sums *sums)
{
    if (sums->squared_error == 0)
        return (Distance){.max_error = sums->max_error, .cosine = 1};
    return (Distance){
        .rmse = sqrt(sums->squared_error / (double)sums->finite),
        .relative_rmse = sqrt(sums->squared_error / sums->squares[0]),
        .max_error = sums->max_error,
        .cosine = sums->product / sqrt(sums->squares[0]) / sqrt(sums->squares[1]),
    };
}
