#include "kernels/distances.h"
#include "kernels/vec.h"

/* A product of two floats is exact in double, so fusing it changes nothing. Each half of the lanes has its own sums,
 * or every addition would wait for the one before. */
static DistanceLanes compare(const float *a, const float *b, size_t count)
{
    F64x4 squared_errors[2] = {{0}}, squares[2][2] = {{{0}}}, products[2] = {{0}}, largest[2] = {{0}};
    I32x8 differing = {0};
    for (size_t i = 0; i < count; i += DISTANCE_LANES) {
        differing -= LOAD(F32x8, a + i) != LOAD(F32x8, b + i);
#pragma GCC unroll 2
        for (size_t half = 0; half < 2; half++) {
            const F64x4 x = vec_load_as_doubles(a + i + 4 * half), y = vec_load_as_doubles(b + i + 4 * half);
            const F64x4 error = x - y;
            squared_errors[half] = vec_fma_doubles(error, error, squared_errors[half]);
            squares[0][half] = vec_fma_doubles(x, x, squares[0][half]);
            squares[1][half] = vec_fma_doubles(y, y, squares[1][half]);
            products[half] = vec_fma_doubles(x, y, products[half]);
            largest[half] = vec_max_doubles((F64x4)((U64x4)error & INT64_MAX), largest[half]);
        }
    }
    DistanceLanes sums = {0};
#pragma GCC unroll 2
    for (size_t half = 0; half < 2; half++) {
        VEC_STORE(sums.squared_errors + 4 * half, squared_errors[half]);
        VEC_STORE(sums.squares[0] + 4 * half, squares[0][half]);
        VEC_STORE(sums.squares[1] + 4 * half, squares[1][half]);
        VEC_STORE(sums.products + 4 * half, products[half]);
        VEC_STORE(sums.largest_errors + 4 * half, largest[half]);
    }
    for (size_t lane = 0; lane < 8; lane++)
        sums.differing += (uint32_t)differing[lane];
    return sums;
}

static bool reaches(const float *values, size_t count, uint32_t bits)
{
    I32x8 found = {0};
    const size_t whole = count / 8 * 8;
#pragma GCC unroll 4
    for (size_t i = 0; i < whole; i += 8)
        found |= (LOAD(I32x8, values + i) & INT32_MAX) > (int32_t)bits - 1;
    const U64x4 any = (U64x4)found;
    return any[0] | any[1] | any[2] | any[3] || distance_kernels_scalar.reaches(values + whole, count - whole, bits);
}

/* Adding the distance from `bits` to the sign bit carries into that bit just when a magnitude reaches `bits`. */
static bool halves_reach(const uint16_t *values, size_t count, uint16_t bits)
{
    const uint16_t distance = (uint16_t)(0x8000 - bits);
    const size_t whole = count / 16 * 16;
    U16x16 sums = {0};
#pragma GCC unroll 4
    for (size_t i = 0; i < whole; i += 16)
        sums |= (LOAD(U16x16, values + i) & INT16_MAX) + distance;
    const U64x4 carries = (U64x4)(sums & 0x8000);
    return carries[0] | carries[1] | carries[2] | carries[3] ||
           distance_kernels_scalar.halves_reach(values + whole, count - whole, bits);
}

const DistanceKernels SIMD_VECTOR(distance_kernels) = {compare, reaches, halves_reach};
