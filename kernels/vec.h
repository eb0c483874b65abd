/* The vector layer has 256-bit types with C's operators, and the few operations that C has no operator for.
 * A backend supplies those; on NEON the compiler splits each vector over two registers. */
#pragma once

#include "kernels/floats.h"
#include "kernels/numbers.h"

typedef float F32x8 __attribute__((vector_size(32)));
typedef double F64x4 __attribute__((vector_size(32)));
typedef int32_t I32x8 __attribute__((vector_size(32)));
typedef uint32_t U32x8 __attribute__((vector_size(32)));
typedef uint64_t U64x4 __attribute__((vector_size(32)));
typedef uint16_t U16x16 __attribute__((vector_size(32)));
typedef uint8_t U8x32 __attribute__((vector_size(32)));
typedef int8_t I8x32 __attribute__((vector_size(32)));
typedef uint16_t U16x8 __attribute__((vector_size(16)));
typedef uint8_t U8x16 __attribute__((vector_size(16)));

/* These load eight consecutive numbers, and widen them. */
ALWAYS_INLINE I32x8 vec_load_u8(const void *bytes);
ALWAYS_INLINE I32x8 vec_load_i8(const void *bytes);
ALWAYS_INLINE I32x8 vec_load_u16(const void *bytes);
ALWAYS_INLINE F32x8 vec_load_halves(const void *bytes);
/* These load one half float. */
ALWAYS_INLINE float vec_load_half(const void *bytes);
ALWAYS_INLINE F32x8 vec_splat_half(const void *bytes);
/* Loads sixteen bytes into both halves of a vector. */
ALWAYS_INLINE U8x32 vec_load_twice(const void *bytes);
/* Joins two halves into one vector. */
ALWAYS_INLINE U8x32 vec_join(U8x16 low, U8x16 high);
/* Widens each byte to its value times 2^24, which is cheaper than extending its sign. */
ALWAYS_INLINE void vec_widen_to_top(I8x32 bytes, I32x8 out[4]);

/* Rounds to nearest even. */
ALWAYS_INLINE U16x8 vec_to_halves(F32x8 values);
/* Each value must fit the narrower type. */
ALWAYS_INLINE U16x8 vec_narrow_u32(U32x8 values);
ALWAYS_INLINE U8x16 vec_narrow_u16(U16x16 values);
/* Splits sixteen numbers into their low bytes and their high bytes. */
ALWAYS_INLINE void vec_split_bytes(U16x8 first, U16x8 second, U8x16 *low, U8x16 *high);
/* Takes lanes of `a` and `b` in turn, within each half of the vectors: out[0] has the first lanes of each half. */
ALWAYS_INLINE void vec_zip_u8(U8x32 a, U8x32 b, U8x32 out[2]);
ALWAYS_INLINE void vec_zip_u16(U16x16 a, U16x16 b, U16x16 out[2]);

/* These give table[index[i]], for indices below 16. */
ALWAYS_INLINE U8x32 vec_lookup_bytes(U8x16 table, U8x32 index);
ALWAYS_INLINE F32x8 vec_lookup_floats(F32x8 first_half, F32x8 second_half, I32x8 index);
/* Gives table[index[i] % 8]. */
ALWAYS_INLINE F32x8 vec_lookup_eight(F32x8 table, U32x8 index);
/* Gives table[index[i] % 4], where both halves of the table are the same. */
ALWAYS_INLINE F32x8 vec_lookup_four(F32x8 table, U32x8 index);
/* Computes a * b + c with one rounding, as fmaf(). */
ALWAYS_INLINE F32x8 vec_fma(F32x8 a, F32x8 b, F32x8 c);
ALWAYS_INLINE void vec_transpose(F32x8 rows[8]);

/* Loads four floats. */
ALWAYS_INLINE F64x4 vec_load_as_doubles(const float *values);
ALWAYS_INLINE F64x4 vec_fma_doubles(F64x4 a, F64x4 b, F64x4 c);
/* Neither argument may hold a NaN. */
ALWAYS_INLINE F64x4 vec_max_doubles(F64x4 a, F64x4 b);

#if defined(__x86_64__)
#include "kernels/vec_avx2.h"
#else
#include "kernels/vec_neon.h"
#endif

#define VEC_STORE(address, vector)                                                                                     \
    __extension__({                                                                                                    \
        const __auto_type stored_ = (vector);                                                                          \
        memcpy(address, &stored_, sizeof stored_);                                                                     \
    })

ALWAYS_INLINE F32x8 vec_splat(float x)
{
    return (F32x8){x, x, x, x, x, x, x, x};
}

ALWAYS_INLINE F32x8 vec_to_float(I32x8 values)
{
    return __builtin_convertvector(values, F32x8);
}

/* Gives table[index[i]]. Eight loads are faster than the instruction for this, on most processors that have it. */
ALWAYS_INLINE F32x8 vec_gather(const float *table, const uint8_t index[8])
{
    return (F32x8){table[index[0]], table[index[1]], table[index[2]], table[index[3]],
                   table[index[4]], table[index[5]], table[index[6]], table[index[7]]};
}

/* `mask` is the result of a comparison. */
ALWAYS_INLINE I32x8 vec_select(I32x8 mask, I32x8 if_set, I32x8 if_clear)
{
    return (mask & if_set) | (~mask & if_clear);
}

ALWAYS_INLINE F32x8 vec_load_bfloats(const void *bytes)
{
    return (F32x8)((U32x8)vec_load_u16(bytes) << 16);
}

/* Loads eight values that are stored as one of the FLOAT_OUTPUTS. */
ALWAYS_INLINE F32x8 vec_load_as(FloatFormat format, const void *bytes)
{
    if (format == FLOAT_F16)
        return vec_load_halves(bytes);
    if (format == FLOAT_BF16)
        return vec_load_bfloats(bytes);
    return LOAD(F32x8, bytes);
}

ALWAYS_INLINE U16x8 vec_to_bfloats(F32x8 values)
{
    const U32x8 bits = (U32x8)values;
    const U32x8 rounded = bits + 0x7fff + (bits >> 16 & 1);
    const I32x8 is_nan = (I32x8)(bits & 0x7fffffff) > 0x7f800000;
    return vec_narrow_u32((U32x8)vec_select(is_nan, (I32x8)(bits | 0x400000), (I32x8)rounded) >> 16);
}

/* Stores eight values from element `index` on, rounded to one of the FLOAT_OUTPUTS. */
ALWAYS_INLINE void vec_store_as(FloatFormat output, void *out, size_t index, F32x8 values)
{
    if (output == FLOAT_F32)
        VEC_STORE((float *)out + index, values);
    else
        VEC_STORE((uint16_t *)out + index, output == FLOAT_F16 ? vec_to_halves(values) : vec_to_bfloats(values));
}

/* Applies fp8_to_float() to each lane. */
ALWAYS_INLINE F32x8 vec_fp8_to_float(Fp8Format format, I32x8 bytes)
{
    const int one = 1 << format.mantissa_bits;
    const I32x8 magnitude = bytes & 127;
    const I32x8 moved = magnitude << (23 - format.mantissa_bits);
    const F32x8 subnormal = vec_to_float(magnitude) * power_of_two(1 - format.bias - format.mantissa_bits);
    I32x8 bits = vec_select(magnitude < one, (I32x8)subnormal, moved + ((127 - format.bias) << 23));
    if (format.specials == FP8_IEEE)
        bits |= (magnitude > 127 - one) & 0x7f800000;
    else
        bits |= format.specials == FP8_FINITE ? magnitude == 127 : bytes == 128;
    return (F32x8)(bits | (I32x8)((U32x8)(bytes & 128) << 24));
}
