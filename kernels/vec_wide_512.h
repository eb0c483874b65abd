/* This is the backend of vec_wide.h for AVX-512, with its parts F, BW, DQ and VL. AVX-512's own rounding to bf16 is not
 * used, since that flushes subnormals to zero. */
#pragma once

enum { WIDENED_CODE_SHIFT = 0 };

typedef uint32_t U32x16 __attribute__((vector_size(64)));

ALWAYS_INLINE WideFloats join_halves(F32x8 low, F32x8 high)
{
    return _mm512_insertf32x8(_mm512_castps256_ps512(low), high, 1);
}

ALWAYS_INLINE WideInts wide_load_u8(const void *bytes)
{
    return (WideInts)_mm512_cvtepu8_epi32(LOAD(__m128i, bytes));
}

ALWAYS_INLINE WideInts wide_load_i8(const void *bytes)
{
    return (WideInts)_mm512_cvtepi8_epi32(LOAD(__m128i, bytes));
}

ALWAYS_INLINE WideFloats wide_load_halves(const void *bytes)
{
    return _mm512_cvtph_ps(LOAD(__m256i, bytes));
}

ALWAYS_INLINE WideFloats wide_load_bfloats(const void *bytes)
{
    return (WideFloats)((U32x16)_mm512_cvtepu16_epi32(LOAD(__m256i, bytes)) << 16);
}

/* Moving a byte's fields to those of a half float gives its value, apart from the exponent's bias. That holds for
 * subnormals too. */
ALWAYS_INLINE WideFloats wide_load_fp8(Fp8Format format, const void *bytes)
{
    enum { HALF_MANTISSA_BITS = 10, HALF_BIAS = 15 };
    /* Half floats would take such a format's highest exponent for infinity. */
    if (format.mantissa_bits == 2 && format.specials != FP8_IEEE) {
        const F32x8 low = vec_fp8_to_float(format, vec_load_u8(bytes));
        const F32x8 high = vec_fp8_to_float(format, vec_load_u8((const uint8_t *)bytes + 8));
        return join_halves(low, high);
    }
    const U16x16 stored = (U16x16)_mm256_cvtepu8_epi16(LOAD(__m128i, bytes));
    const U16x16 magnitude = stored & 127;
    U16x16 halves = magnitude << (HALF_MANTISSA_BITS - format.mantissa_bits) | (stored & 128) << 8;
    if (format.specials != FP8_IEEE)
        halves |= (U16x16)(format.specials == FP8_FINITE ? magnitude == 127 : stored == 128);
    return _mm512_cvtph_ps((__m256i)halves) * power_of_two(HALF_BIAS - format.bias);
}

ALWAYS_INLINE WideDoubles wide_load_as_doubles(const float *values)
{
    return _mm512_cvtps_pd(LOAD(__m256, values));
}

ALWAYS_INLINE WideFloats wide_splat(float x)
{
    return _mm512_set1_ps(x);
}

ALWAYS_INLINE WideFloats wide_splat_half(const void *bytes)
{
    return _mm512_cvtph_ps(_mm256_set1_epi16(LOAD(int16_t, bytes)));
}

ALWAYS_INLINE void wide_widen_codes(I8x32 codes, WideInts out[VECTORS_IN_32])
{
    out[0] = (WideInts)_mm512_cvtepi8_epi32(_mm256_castsi256_si128((__m256i)codes));
    out[1] = (WideInts)_mm512_cvtepi8_epi32(_mm256_extracti128_si256((__m256i)codes, 1));
}

ALWAYS_INLINE WideLongs wide_load_pieces(size_t piece_bytes, const uint8_t *bytes, size_t stride)
{
    if (piece_bytes == 32) {
        const __m512i first = _mm512_castsi256_si512(LOAD(__m256i, bytes));
        return (WideLongs)_mm512_inserti64x4(first, LOAD(__m256i, bytes + stride), 1);
    }
    __m512i all = _mm512_castsi128_si512(LOAD(__m128i, bytes));
    all = _mm512_inserti32x4(all, LOAD(__m128i, bytes + stride), 1);
    all = _mm512_inserti32x4(all, LOAD(__m128i, bytes + 2 * stride), 2);
    return (WideLongs)_mm512_inserti32x4(all, LOAD(__m128i, bytes + 3 * stride), 3);
}

ALWAYS_INLINE void wide_zip(size_t item_bytes, WideLongs a, WideLongs b, WideLongs out[2])
{
    if (item_bytes == 1) {
        out[0] = (WideLongs)_mm512_unpacklo_epi8((__m512i)a, (__m512i)b);
        out[1] = (WideLongs)_mm512_unpackhi_epi8((__m512i)a, (__m512i)b);
    } else if (item_bytes == 2) {
        out[0] = (WideLongs)_mm512_unpacklo_epi16((__m512i)a, (__m512i)b);
        out[1] = (WideLongs)_mm512_unpackhi_epi16((__m512i)a, (__m512i)b);
    } else {
        out[0] = (WideLongs)_mm512_unpacklo_epi32((__m512i)a, (__m512i)b);
        out[1] = (WideLongs)_mm512_unpackhi_epi32((__m512i)a, (__m512i)b);
    }
}

ALWAYS_INLINE WideFloats wide_fma(WideFloats a, WideFloats b, WideFloats c)
{
    return _mm512_fmadd_ps(a, b, c);
}

ALWAYS_INLINE WideDoubles wide_fma_doubles(WideDoubles a, WideDoubles b, WideDoubles c)
{
    return _mm512_fmadd_pd(a, b, c);
}

ALWAYS_INLINE WideDoubles wide_max_doubles(WideDoubles a, WideDoubles b)
{
    return _mm512_max_pd(a, b);
}

/* Rounds to nearest even. A NaN is made quiet, since rounding could turn it into infinity. */
ALWAYS_INLINE U16x16 round_to_bfloats(WideFloats values)
{
    const U32x16 bits = (U32x16)values;
    const U32x16 rounded = bits + 0x7fff + (bits >> 16 & 1);
    const __mmask16 is_nan = _mm512_cmp_ps_mask(values, values, _CMP_UNORD_Q);
    const __m512i chosen = _mm512_mask_or_epi32((__m512i)rounded, is_nan, (__m512i)bits, _mm512_set1_epi32(0x400000));
    const WideShorts high_halves = {1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31};
    return (U16x16)_mm512_castsi512_si256(_mm512_permutexvar_epi16((__m512i)high_halves, chosen));
}

ALWAYS_INLINE U16x16 round_to_16_bits(FloatFormat format, WideFloats values)
{
    if (format == FLOAT_BF16)
        return round_to_bfloats(values);
    __m256i halves = _mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT);
    __asm__("" : "+v"(halves)); /* Converting straight into memory is slower than a separate store. */
    return (U16x16)halves;
}

ALWAYS_INLINE void wide_store_as(FloatFormat output, void *out, size_t index, WideFloats values)
{
    if (output == FLOAT_F32)
        VEC_STORE((float *)out + index, values);
    else
        VEC_STORE((uint16_t *)out + index, round_to_16_bits(output, values));
}

ALWAYS_INLINE void wide_stream(void *out, WideLongs values)
{
    _mm512_stream_si512(out, (__m512i)values);
}

ALWAYS_INLINE void wide_end_streams(void)
{
    _mm_sfence();
}

ALWAYS_INLINE WideFloats wide_lookup(const WideFloats table[VECTORS_IN_16], WideInts index)
{
    return _mm512_permutexvar_ps((__m512i)index, table[0]);
}

ALWAYS_INLINE WideFloats wide_gather(const float *table, const uint8_t index[WIDE_LANES])
{
    return join_halves(vec_gather(table, index), vec_gather(table, index + 8));
}

/* A byte shuffle brings each code's byte to its lane, and a shift brings the code to the bottom. A permutation then
 * ignores the bits above it. In lanes of 16 bits it reads one bit more, so that table holds its entries twice. */
struct HalfTable {
    __m512i entries_twice;
};

struct FloatTable {
    WideFloats entries;
};

struct HalfPicks {
    WideShorts bytes, shifts;
};

struct FloatPicks {
    WideInts bytes[VECTORS_IN_32], shifts[VECTORS_IN_32];
};

ALWAYS_INLINE HalfPicks half_picks(U8x32 places)
{
    const WideShorts nibbles = (WideShorts)_mm512_cvtepu8_epi16((__m256i)places);
    return (HalfPicks){.bytes = nibbles >> 1, .shifts = (nibbles & 1) << 2};
}

ALWAYS_INLINE FloatPicks float_picks(U8x32 places)
{
    WideInts nibbles[VECTORS_IN_32];
    wide_widen_codes((I8x32)places, nibbles);
    return (FloatPicks){
        .bytes = {nibbles[0] >> 1, nibbles[1] >> 1},
        .shifts = {(nibbles[0] & 1) << 2, (nibbles[1] & 1) << 2},
    };
}

ALWAYS_INLINE HalfTable half_table(FloatFormat format, const WideFloats values[VECTORS_IN_16])
{
    return (HalfTable){_mm512_broadcast_i64x4((__m256i)round_to_16_bits(format, values[0]))};
}

ALWAYS_INLINE FloatTable float_table(const float values[16])
{
    return (FloatTable){LOAD(WideFloats, values)};
}

ALWAYS_INLINE void look_up_halves(const HalfTable *table, const HalfPicks *picks, const uint8_t *packed,
                                  uint16_t out[32])
{
    const __m512i bytes = _mm512_broadcast_i32x4(LOAD(__m128i, packed));
    const __m512i codes = _mm512_srlv_epi16(_mm512_shuffle_epi8(bytes, (__m512i)picks->bytes), (__m512i)picks->shifts);
    VEC_STORE(out, _mm512_permutexvar_epi16(codes, table->entries_twice));
}

ALWAYS_INLINE void look_up_floats(const FloatTable *table, const FloatPicks *picks, const uint8_t *packed,
                                  WideFloats out[VECTORS_IN_32])
{
    const __m512i bytes = _mm512_broadcast_i32x4(LOAD(__m128i, packed));
#pragma GCC unroll 2
    for (size_t i = 0; i < VECTORS_IN_32; i++) {
        const WideInts codes = (WideInts)_mm512_shuffle_epi8(bytes, (__m512i)picks->bytes[i]) >> picks->shifts[i];
        out[i] = wide_lookup(&table->entries, codes);
    }
}
