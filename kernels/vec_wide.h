/* The widest vector of floats that the backend has: sixteen lanes with AVX-512, and otherwise the eight of vec.h. */
#pragma once

#include "kernels/vec.h"

#ifdef __AVX512F__

enum { WIDE_LANES = 16 };
typedef float WideFloats __attribute__((vector_size(64)));
typedef uint32_t U32x16 __attribute__((vector_size(64)));

ALWAYS_INLINE WideFloats wide_splat(float x)
{
    return _mm512_set1_ps(x);
}

ALWAYS_INLINE WideFloats wide_fma(WideFloats a, WideFloats b, WideFloats c)
{
    return _mm512_fmadd_ps(a, b, c);
}

/* To nearest even. A NaN is made quiet, since rounding could turn it into infinity. */
ALWAYS_INLINE U16x16 wide_to_bfloats(WideFloats values)
{
    const U32x16 bits = (U32x16)values;
    const U32x16 rounded = bits + 0x7fff + (bits >> 16 & 1);
    const __mmask16 is_nan = _mm512_cmp_ps_mask(values, values, _CMP_UNORD_Q);
    const U32x16 chosen = (U32x16)_mm512_mask_blend_epi32(is_nan, (__m512i)rounded, (__m512i)(bits | 0x400000));
    return (U16x16)_mm512_cvtepi32_epi16((__m512i)(chosen >> 16));
}

ALWAYS_INLINE void wide_store_as(FloatFormat output, void *out, size_t index, WideFloats values)
{
    if (output == FLOAT_F32)
        VEC_STORE((float *)out + index, values);
    else if (output == FLOAT_F16)
        VEC_STORE((uint16_t *)out + index, _mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
    else
        VEC_STORE((uint16_t *)out + index, wide_to_bfloats(values));
}

#else

enum { WIDE_LANES = 8 };
typedef F32x8 WideFloats;
#define wide_splat vec_splat
#define wide_fma vec_fma
#define wide_store_as vec_store_as

#endif
