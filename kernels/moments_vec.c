#include "kernels/moments.h"
#include "kernels/vec.h"

static Moments measure(const int8_t *codes, size_t count, uint8_t peak)
{
    const I8x32 lane = {0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11, 12, 13, 14, 15,
                        16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31};
    U32x8 squares = {0};
    I8x32 peaks = {0};
    for (size_t i = 0; i < count; i += 32) {
        I8x32 values = LOAD(I8x32, codes + i);
        if (count - i < 32)
            values &= lane < (int8_t)(count - i);
        const U8x32 sign = (U8x32)(values < 0);
        const U8x32 magnitudes = ((U8x32)values ^ sign) - sign;
        peaks |= magnitudes == peak;
        /* Two squares fit in 16 bits. */
        const U16x16 even = (U16x16)magnitudes & 255;
        const U16x16 odd = (U16x16)magnitudes >> 8;
        const U32x8 pairs = (U32x8)(even * even + odd * odd);
        squares += (pairs & 0xffff) + (pairs >> 16);
    }
    /* One reduction serves both: the peaks are counted above the squares. */
    const U64x4 wide = ((U64x4)squares & UINT32_MAX) + ((U64x4)squares >> 32) + ((U64x4)((U64x4)peaks != 0) << 48);
    const uint64_t total = wide[0] + wide[1] + wide[2] + wide[3];
    return (Moments){.squares = total << 16 >> 16, .has_peak = total >> 48 != 0};
}

static void add_squares(const int8_t *codes, size_t count, float weight, float *sums)
{
    size_t i = 0;
#pragma GCC unroll 4
    for (; i + 8 <= count; i += 8) {
        const F32x8 values = vec_to_float(vec_load_i8(codes + i));
        VEC_STORE(sums + i, LOAD(F32x8, sums + i) + values * values * weight);
    }
    if (i < count)
        moment_kernels_scalar.add_squares(codes + i, count - i, weight, sums + i);
}

const MomentKernels SIMD_VECTOR(moment_kernels) = {.measure = measure, .add_squares = add_squares};
