/* This is the backend of vec.h for arm64. */
#pragma once

#include <arm_neon.h>

/* These macros split a 256-bit vector into its two registers, and join them again. */
#define NEON_HALVES(Type, vector)                                                                                      \
    ((union {                                                                                                          \
        U8x32 whole;                                                                                                   \
        Type halves[2];                                                                                                \
    }){(U8x32)(vector)})                                                                                               \
        .halves
#define NEON_LOW(Type, vector) NEON_HALVES(Type, vector)[0]
#define NEON_HIGH(Type, vector) NEON_HALVES(Type, vector)[1]
#define NEON_JOIN(Type, low, high)                                                                                     \
    ((union {                                                                                                          \
        uint8x16_t halves[2];                                                                                          \
        Type whole;                                                                                                    \
    }){{(uint8x16_t)(low), (uint8x16_t)(high)}})                                                                       \
        .whole

ALWAYS_INLINE I32x8 neon_widen_u16(uint16x8_t values)
{
    return NEON_JOIN(I32x8, vmovl_u16(vget_low_u16(values)), vmovl_high_u16(values));
}

ALWAYS_INLINE I32x8 vec_load_u8(const void *bytes)
{
    return neon_widen_u16(vmovl_u8(vld1_u8(bytes)));
}

ALWAYS_INLINE I32x8 vec_load_i8(const void *bytes)
{
    const int16x8_t values = vmovl_s8(vld1_s8(bytes));
    return NEON_JOIN(I32x8, vmovl_s16(vget_low_s16(values)), vmovl_high_s16(values));
}

ALWAYS_INLINE I32x8 vec_load_u16(const void *bytes)
{
    return neon_widen_u16(LOAD(uint16x8_t, bytes));
}

ALWAYS_INLINE F32x8 vec_load_halves(const void *bytes)
{
    const float16x8_t halves = LOAD(float16x8_t, bytes);
    return NEON_JOIN(F32x8, vcvt_f32_f16(vget_low_f16(halves)), vcvt_high_f32_f16(halves));
}

ALWAYS_INLINE float vec_load_half(const void *bytes)
{
    return LOAD(__fp16, bytes);
}

ALWAYS_INLINE F32x8 vec_splat_half(const void *bytes)
{
    const float32x4_t four = vdupq_n_f32(vec_load_half(bytes));
    return NEON_JOIN(F32x8, four, four);
}

ALWAYS_INLINE U8x32 vec_load_twice(const void *bytes)
{
    return NEON_JOIN(U8x32, vld1q_u8(bytes), vld1q_u8(bytes));
}

ALWAYS_INLINE U8x32 vec_join(U8x16 low, U8x16 high)
{
    return NEON_JOIN(U8x32, low, high);
}

ALWAYS_INLINE void vec_widen_to_top(I8x32 bytes, I32x8 out[4])
{
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; i++) {
        const int16x8_t wide = vshll_n_s8(LOAD(int8x8_t, (const char *)&bytes + 8 * i), 8);
        out[i] = NEON_JOIN(I32x8, vshll_n_s16(vget_low_s16(wide), 16), vshll_high_n_s16(wide, 16));
    }
}

ALWAYS_INLINE U16x8 vec_to_halves(F32x8 values)
{
    return (U16x8)vcvt_high_f16_f32(vcvt_f16_f32(NEON_LOW(float32x4_t, values)), NEON_HIGH(float32x4_t, values));
}

ALWAYS_INLINE U16x8 vec_narrow_u32(U32x8 values)
{
    return (U16x8)vuzp1q_u16(NEON_LOW(uint16x8_t, values), NEON_HIGH(uint16x8_t, values));
}

ALWAYS_INLINE U8x16 vec_narrow_u16(U16x16 values)
{
    return (U8x16)vuzp1q_u8(NEON_LOW(uint8x16_t, values), NEON_HIGH(uint8x16_t, values));
}

ALWAYS_INLINE void vec_split_bytes(U16x8 first, U16x8 second, U8x16 *low, U8x16 *high)
{
    *low = (U8x16)vuzp1q_u8((uint8x16_t)first, (uint8x16_t)second);
    *high = (U8x16)vuzp2q_u8((uint8x16_t)first, (uint8x16_t)second);
}

ALWAYS_INLINE void vec_zip_u8(U8x32 a, U8x32 b, U8x32 out[2])
{
    const uint8x16_t halves[] = {NEON_LOW(uint8x16_t, a), NEON_LOW(uint8x16_t, b), NEON_HIGH(uint8x16_t, a),
                                 NEON_HIGH(uint8x16_t, b)};
    out[0] = NEON_JOIN(U8x32, vzip1q_u8(halves[0], halves[1]), vzip1q_u8(halves[2], halves[3]));
    out[1] = NEON_JOIN(U8x32, vzip2q_u8(halves[0], halves[1]), vzip2q_u8(halves[2], halves[3]));
}

ALWAYS_INLINE void vec_zip_u16(U16x16 a, U16x16 b, U16x16 out[2])
{
    const uint16x8_t halves[] = {NEON_LOW(uint16x8_t, a), NEON_LOW(uint16x8_t, b), NEON_HIGH(uint16x8_t, a),
                                 NEON_HIGH(uint16x8_t, b)};
    out[0] = NEON_JOIN(U16x16, vzip1q_u16(halves[0], halves[1]), vzip1q_u16(halves[2], halves[3]));
    out[1] = NEON_JOIN(U16x16, vzip2q_u16(halves[0], halves[1]), vzip2q_u16(halves[2], halves[3]));
}

ALWAYS_INLINE U8x32 vec_lookup_bytes(U8x16 table, U8x32 index)
{
    return NEON_JOIN(U8x32, vqtbl1q_u8((uint8x16_t)table, NEON_LOW(uint8x16_t, index)),
                     vqtbl1q_u8((uint8x16_t)table, NEON_HIGH(uint8x16_t, index)));
}

ALWAYS_INLINE F32x8 vec_lookup_floats(F32x8 first_half, F32x8 second_half, I32x8 index)
{
    const uint8x16x4_t table = {{NEON_LOW(uint8x16_t, first_half), NEON_HIGH(uint8x16_t, first_half),
                                 NEON_LOW(uint8x16_t, second_half), NEON_HIGH(uint8x16_t, second_half)}};
    const I32x8 bytes = index * 0x04040404 + 0x03020100;
    return NEON_JOIN(F32x8, vqtbl4q_u8(table, NEON_LOW(uint8x16_t, bytes)),
                     vqtbl4q_u8(table, NEON_HIGH(uint8x16_t, bytes)));
}

ALWAYS_INLINE F32x8 vec_lookup_eight(F32x8 table, U32x8 index)
{
    const uint8x16x2_t halves = {{NEON_LOW(uint8x16_t, table), NEON_HIGH(uint8x16_t, table)}};
    const U32x8 bytes = (index & 7) * 0x04040404 + 0x03020100;
    return NEON_JOIN(F32x8, vqtbl2q_u8(halves, NEON_LOW(uint8x16_t, bytes)),
                     vqtbl2q_u8(halves, NEON_HIGH(uint8x16_t, bytes)));
}

ALWAYS_INLINE F32x8 vec_lookup_four(F32x8 table, U32x8 index)
{
    return (F32x8)vec_lookup_bytes(NEON_LOW(U8x16, table), (U8x32)((index & 3) * 0x04040404 + 0x03020100));
}

ALWAYS_INLINE F32x8 vec_fma(F32x8 a, F32x8 b, F32x8 c)
{
    return NEON_JOIN(F32x8, vfmaq_f32(NEON_LOW(float32x4_t, c), NEON_LOW(float32x4_t, a), NEON_LOW(float32x4_t, b)),
                     vfmaq_f32(NEON_HIGH(float32x4_t, c), NEON_HIGH(float32x4_t, a), NEON_HIGH(float32x4_t, b)));
}

ALWAYS_INLINE void vec_transpose(F32x8 rows[8])
{
    /* Interleaving row i with row i + 4, three times over, is a transpose. */
#pragma GCC unroll 4
    for (int round = 0; round < 3; round++) {
        F32x8 mixed[8];
#pragma GCC unroll 4
        for (int i = 0; i < 4; i++) {
            const float32x4x2_t low = vzipq_f32(NEON_LOW(float32x4_t, rows[i]), NEON_LOW(float32x4_t, rows[i + 4]));
            const float32x4x2_t high = vzipq_f32(NEON_HIGH(float32x4_t, rows[i]), NEON_HIGH(float32x4_t, rows[i + 4]));
            mixed[2 * i] = NEON_JOIN(F32x8, low.val[0], low.val[1]);
            mixed[2 * i + 1] = NEON_JOIN(F32x8, high.val[0], high.val[1]);
        }
        memcpy(rows, mixed, sizeof mixed);
    }
}

ALWAYS_INLINE F64x4 vec_load_as_doubles(const float *values)
{
    const float32x4_t floats = vld1q_f32(values);
    return NEON_JOIN(F64x4, vcvt_f64_f32(vget_low_f32(floats)), vcvt_high_f64_f32(floats));
}

ALWAYS_INLINE F64x4 vec_fma_doubles(F64x4 a, F64x4 b, F64x4 c)
{
    return NEON_JOIN(F64x4, vfmaq_f64(NEON_LOW(float64x2_t, c), NEON_LOW(float64x2_t, a), NEON_LOW(float64x2_t, b)),
                     vfmaq_f64(NEON_HIGH(float64x2_t, c), NEON_HIGH(float64x2_t, a), NEON_HIGH(float64x2_t, b)));
}

ALWAYS_INLINE F64x4 vec_max_doubles(F64x4 a, F64x4 b)
{
    return NEON_JOIN(F64x4, vmaxq_f64(NEON_LOW(float64x2_t, a), NEON_LOW(float64x2_t, b)),
                     vmaxq_f64(NEON_HIGH(float64x2_t, a), NEON_HIGH(float64x2_t, b)));
}
