/* This is the backend of vec.h for AVX2 with F16C and FMA. */
#pragma once

#include <immintrin.h>

ALWAYS_INLINE I32x8 vec_load_u8(const void *bytes)
{
    return (I32x8)_mm256_cvtepu8_epi32(_mm_loadu_si64(bytes));
}

ALWAYS_INLINE I32x8 vec_load_i8(const void *bytes)
{
    return (I32x8)_mm256_cvtepi8_epi32(_mm_loadu_si64(bytes));
}

ALWAYS_INLINE I32x8 vec_load_u16(const void *bytes)
{
    return (I32x8)_mm256_cvtepu16_epi32(LOAD(__m128i, bytes));
}

ALWAYS_INLINE F32x8 vec_load_halves(const void *bytes)
{
    return _mm256_cvtph_ps(LOAD(__m128i, bytes));
}

ALWAYS_INLINE float vec_load_half(const void *bytes)
{
    return _mm_cvtss_f32(_mm_cvtph_ps(_mm_loadu_si64(bytes)));
}

ALWAYS_INLINE F32x8 vec_splat_half(const void *bytes)
{
    return _mm256_cvtph_ps(_mm_set1_epi16(LOAD(int16_t, bytes)));
}

ALWAYS_INLINE U8x32 vec_load_twice(const void *bytes)
{
    return (U8x32)_mm256_broadcastsi128_si256(LOAD(__m128i, bytes));
}

ALWAYS_INLINE U8x32 vec_join(U8x16 low, U8x16 high)
{
    return (U8x32)_mm256_set_m128i((__m128i)high, (__m128i)low);
}

ALWAYS_INLINE void vec_widen_to_top(I8x32 bytes, I32x8 out[4])
{
    /* A byte shuffle stays within its half of the register, and gives 0 for an index of 0x80. */
    const __m256i halves[] = {_mm256_permute2x128_si256((__m256i)bytes, (__m256i)bytes, 0x00),
                              _mm256_permute2x128_si256((__m256i)bytes, (__m256i)bytes, 0x11)};
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++) {
        const I32x8 picks = ((I32x8){0, 1, 2, 3, 4, 5, 6, 7} + i % 2 * 8) << 24 | 0x808080;
        out[i] = (I32x8)_mm256_shuffle_epi8(halves[i / 2], (__m256i)picks);
    }
}

ALWAYS_INLINE U16x8 vec_to_halves(F32x8 values)
{
    __m128i halves = _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT);
    __asm__("" : "+x"(halves)); /* Converting straight into memory is slower than a separate store. */
    return (U16x8)halves;
}

ALWAYS_INLINE U16x8 vec_narrow_u32(U32x8 values)
{
    return (U16x8)_mm_packus_epi32(_mm256_castsi256_si128((__m256i)values),
                                   _mm256_extracti128_si256((__m256i)values, 1));
}

ALWAYS_INLINE U8x16 vec_narrow_u16(U16x16 values)
{
    return (U8x16)_mm_packus_epi16(_mm256_castsi256_si128((__m256i)values),
                                   _mm256_extracti128_si256((__m256i)values, 1));
}

ALWAYS_INLINE void vec_split_bytes(U16x8 first, U16x8 second, U8x16 *low, U8x16 *high)
{
    *low = (U8x16)_mm_packus_epi16((__m128i)(first & 255), (__m128i)(second & 255));
    *high = (U8x16)_mm_packus_epi16((__m128i)(first >> 8), (__m128i)(second >> 8));
}

ALWAYS_INLINE void vec_zip_u8(U8x32 a, U8x32 b, U8x32 out[2])
{
    out[0] = (U8x32)_mm256_unpacklo_epi8((__m256i)a, (__m256i)b);
    out[1] = (U8x32)_mm256_unpackhi_epi8((__m256i)a, (__m256i)b);
}

ALWAYS_INLINE void vec_zip_u16(U16x16 a, U16x16 b, U16x16 out[2])
{
    out[0] = (U16x16)_mm256_unpacklo_epi16((__m256i)a, (__m256i)b);
    out[1] = (U16x16)_mm256_unpackhi_epi16((__m256i)a, (__m256i)b);
}

ALWAYS_INLINE U8x32 vec_lookup_bytes(U8x16 table, U8x32 index)
{
    return (U8x32)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256((__m128i)table), (__m256i)index);
}

ALWAYS_INLINE F32x8 vec_lookup_floats(F32x8 first_half, F32x8 second_half, I32x8 index)
{
    return _mm256_blendv_ps(_mm256_permutevar8x32_ps(first_half, (__m256i)index),
                            _mm256_permutevar8x32_ps(second_half, (__m256i)index), (__m256)((U32x8)index << 28));
}

ALWAYS_INLINE F32x8 vec_lookup_eight(F32x8 table, U32x8 index)
{
    return _mm256_permutevar8x32_ps(table, (__m256i)index);
}

ALWAYS_INLINE F32x8 vec_lookup_four(F32x8 table, U32x8 index)
{
    return _mm256_permutevar_ps(table, (__m256i)index);
}

ALWAYS_INLINE F32x8 vec_fma(F32x8 a, F32x8 b, F32x8 c)
{
    return _mm256_fmadd_ps(a, b, c);
}

ALWAYS_INLINE void vec_transpose(F32x8 rows[8])
{
    __m256 quads[8];
#pragma GCC unroll 4
    for (int i = 0; i < 8; i += 4) {
        const __m256 low01 = _mm256_unpacklo_ps(rows[i], rows[i + 1]);
        const __m256 high01 = _mm256_unpackhi_ps(rows[i], rows[i + 1]);
        const __m256 low23 = _mm256_unpacklo_ps(rows[i + 2], rows[i + 3]);
        const __m256 high23 = _mm256_unpackhi_ps(rows[i + 2], rows[i + 3]);
        quads[i] = _mm256_shuffle_ps(low01, low23, 0x44);
        quads[i + 1] = _mm256_shuffle_ps(low01, low23, 0xee);
        quads[i + 2] = _mm256_shuffle_ps(high01, high23, 0x44);
        quads[i + 3] = _mm256_shuffle_ps(high01, high23, 0xee);
    }
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++) {
        rows[i] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x20);
        rows[i + 4] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31);
    }
}

ALWAYS_INLINE F64x4 vec_load_as_doubles(const float *values)
{
    return _mm256_cvtps_pd(_mm_loadu_ps(values));
}

ALWAYS_INLINE F64x4 vec_fma_doubles(F64x4 a, F64x4 b, F64x4 c)
{
    return _mm256_fmadd_pd(a, b, c);
}

ALWAYS_INLINE F64x4 vec_max_doubles(F64x4 a, F64x4 b)
{
    return _mm256_max_pd(a, b);
}
