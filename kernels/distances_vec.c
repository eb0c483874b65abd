#include "kernels/distances.h"
#include "kernels/vec_wide.h"

enum { DOUBLE_LANES = WIDE_LANES / 2, PARTS = DISTANCE_LANES / DOUBLE_LANES };

/* A product of two floats is exact in double, so fusing it changes nothing. */
static DistanceLanes compare(const float *a, const float *b, size_t count)
{
    WideDoubles squared_errors[PARTS] = {{0}};
    WideDoubles squares[2][PARTS] = {{{0}}};
    WideDoubles products[PARTS] = {{0}};
    WideDoubles largest[PARTS] = {{0}};
    I32x8 differing = {0};
    for (size_t i = 0; i < count; i += DISTANCE_LANES) {
        /* A comparison gives -1 in each lane where it holds. */
        differing -= LOAD(F32x8, a + i) != LOAD(F32x8, b + i);
#pragma GCC unroll 2
        for (size_t part = 0; part < PARTS; part++) {
            const WideDoubles x = wide_load_as_doubles(a + i + DOUBLE_LANES * part);
            const WideDoubles y = wide_load_as_doubles(b + i + DOUBLE_LANES * part);
            const WideDoubles error = x - y;
            squared_errors[part] = wide_fma_doubles(error, error, squared_errors[part]);
            squares[0][part] = wide_fma_doubles(x, x, squares[0][part]);
            squares[1][part] = wide_fma_doubles(y, y, squares[1][part]);
            products[part] = wide_fma_doubles(x, y, products[part]);
            largest[part] = wide_max_doubles((WideDoubles)((WideLongs)error & INT64_MAX), largest[part]);
        }
    }
    DistanceLanes sums = {0};
#pragma GCC unroll 2
    for (size_t part = 0; part < PARTS; part++) {
        VEC_STORE(sums.squared_errors + DOUBLE_LANES * part, squared_errors[part]);
        VEC_STORE(sums.squares[0] + DOUBLE_LANES * part, squares[0][part]);
        VEC_STORE(sums.squares[1] + DOUBLE_LANES * part, squares[1][part]);
        VEC_STORE(sums.products + DOUBLE_LANES * part, products[part]);
        VEC_STORE(sums.largest_errors + DOUBLE_LANES * part, largest[part]);
    }
    for (size_t lane = 0; lane < DISTANCE_LANES; lane++)
        sums.differing += (uint32_t)differing[lane];
    return sums;
}

/* The difference from `bits` is negative for each magnitude that stays below it. */
static bool reaches(const float *values, size_t count, uint32_t bits)
{
    const size_t whole = count - count % WIDE_LANES;
    WideInts all_below = ~(WideInts){0};
#pragma GCC unroll 4
    for (size_t i = 0; i < whole; i += WIDE_LANES)
        all_below &= (LOAD(WideInts, values + i) & INT32_MAX) - (int32_t)bits;
    return wide_has_any_bit((WideLongs)(~all_below & INT32_MIN)) ||
           distance_kernels_scalar.reaches(values + whole, count - whole, bits);
}

/* Adding the distance from `bits` to the sign bit carries into that bit just when a magnitude reaches `bits`. */
static bool halves_reach(const uint16_t *values, size_t count, uint16_t bits)
{
    enum { LANES = WIDE_BYTES / sizeof(uint16_t) };
    const uint16_t distance = (uint16_t)(0x8000 - bits);
    const size_t whole = count - count % LANES;
    WideShorts sums = {0};
#pragma GCC unroll 4
    for (size_t i = 0; i < whole; i += LANES)
        sums |= (LOAD(WideShorts, values + i) & INT16_MAX) + distance;
    return wide_has_any_bit((WideLongs)(sums & 0x8000)) ||
           distance_kernels_scalar.halves_reach(values + whole, count - whole, bits);
}

const DistanceKernels SIMD_VECTOR(distance_kernels) = {
    .compare = compare,
    .reaches = reaches,
    .halves_reach = halves_reach,
};
