#include "kernels/butterflies.h"
#include "kernels/vec.h"

/* Lane i takes lane i ^ d. */
#define SWAP(v, d) __builtin_shufflevector(v, v, 0 ^ (d), 1 ^ (d), 2 ^ (d), 3 ^ (d), 4 ^ (d), 5 ^ (d), 6 ^ (d), 7 ^ (d))

/* A product with 1 or -1 is exact, so fusing it changes nothing. */
ALWAYS_INLINE F32x8 mix_lanes(F32x8 v)
{
    v = vec_fma(v, (F32x8){1, -1, 1, -1, 1, -1, 1, -1}, SWAP(v, 1));
    v = vec_fma(v, (F32x8){1, 1, -1, -1, 1, 1, -1, -1}, SWAP(v, 2));
    return vec_fma(v, (F32x8){1, 1, 1, 1, -1, -1, -1, -1}, SWAP(v, 4));
}

/* Runs the stages from distance d to `radix` times that, in registers. The first pass has d = 8, and begins with the
 * stages within a vector. */
ALWAYS_INLINE void hadamard_pass(size_t radix, bool is_first, float *values, size_t count, size_t d)
{
    for (float *group = values; group < values + count; group += radix * d) {
        for (float *at = group; at < group + d; at += 8) {
            F32x8 v[8];
#pragma GCC unroll 8
            for (size_t i = 0; i < radix; i++)
                v[i] = is_first ? mix_lanes(LOAD(F32x8, at + i * d)) : LOAD(F32x8, at + i * d);
#pragma GCC unroll 3
            for (size_t step = 1; step < radix; step *= 2) {
#pragma GCC unroll 4
                for (size_t pair = 0; pair < radix / 2; pair++) {
                    const size_t i = pair / step * 2 * step + pair % step;
                    const F32x8 a = v[i];
                    const F32x8 b = v[i + step];
                    v[i] = a + b;
                    v[i + step] = a - b;
                }
            }
#pragma GCC unroll 8
            for (size_t i = 0; i < radix; i++)
                VEC_STORE(at + i * d, v[i]);
        }
    }
}

static void short_hadamard(float *values, size_t count, size_t run)
{
    if (run == 32)
        hadamard_pass(4, true, values, count, 8);
    else if (run == 16)
        hadamard_pass(2, true, values, count, 8);
    else if (run == 8)
        hadamard_pass(1, true, values, count, 8);
    else
        butterfly_kernels_scalar.hadamard(values, count, run);
}

static void hadamard(float *values, size_t count, size_t run)
{
    if (run < 64) {
        short_hadamard(values, count, run);
        return;
    }
    hadamard_pass(8, true, values, count, 8);
    size_t d = 64;
    for (; 8 * d <= run; d *= 8)
        hadamard_pass(8, false, values, count, d);
    if (4 * d == run)
        hadamard_pass(4, false, values, count, d);
    else if (2 * d == run)
        hadamard_pass(2, false, values, count, d);
}

ALWAYS_INLINE F32x8 less_twice(F32x8 sum, F32x8 v)
{
    return sum - (v + v);
}

ALWAYS_INLINE F32x8 rotate_neighbours(F32x8 v)
{
    const F32x8 pairs = v + SWAP(v, 2);
    return less_twice(pairs + SWAP(pairs, 1), SWAP(v, 3));
}

static void convrot(float *values, size_t count, size_t run)
{
    if (run == 4) {
        butterfly_kernels_scalar.convrot(values, count, run);
        return;
    }
    for (float *at = values; at < values + count; at += 16) {
        const F32x8 low = rotate_neighbours(LOAD(F32x8, at));
        const F32x8 high = rotate_neighbours(LOAD(F32x8, at + 8));
        const F32x8 pairs = low + high;
        const F32x8 sum = pairs + SWAP(pairs, 4);
        VEC_STORE(at, less_twice(sum, SWAP(high, 4)));
        VEC_STORE(at + 8, less_twice(sum, SWAP(low, 4)));
    }
    for (size_t d = 16; d < run; d *= 4) {
        for (float *group = values; group < values + count; group += 4 * d) {
            for (float *at = group; at < group + d; at += 8) {
                const F32x8 four[4] = {LOAD(F32x8, at), LOAD(F32x8, at + d), LOAD(F32x8, at + 2 * d),
                                       LOAD(F32x8, at + 3 * d)};
                const F32x8 sum = (four[0] + four[2]) + (four[1] + four[3]);
#pragma GCC unroll 4
                for (size_t j = 0; j < 4; j++)
                    VEC_STORE(at + j * d, less_twice(sum, four[3 - j]));
            }
        }
    }
}

static void round_to_bytes(float *values, size_t count)
{
    const F32x8 most = vec_splat(127);
    for (; count >= 8; count -= 8, values += 8) {
        const F32x8 v = LOAD(F32x8, values);
        const I32x8 raised = vec_select(v < -most, (I32x8)-most, (I32x8)v);
        const I32x8 limited = vec_select(v > most, (I32x8)most, raised);
        VEC_STORE(values, ((F32x8)limited + BUTTERFLY_ROUNDER) - BUTTERFLY_ROUNDER);
    }
    butterfly_kernels_scalar.round_to_bytes(values, count);
}

const ButterflyKernels SIMD_VECTOR(butterfly_kernels) = {
    .hadamard = hadamard,
    .convrot = convrot,
    .round_to_bytes = round_to_bytes,
};
