/* This is the backend of vec_wide.h for AVX2 and NEON. It is made of the operations of vec.h. */
#pragma once

/* Moving a byte to the top of its lane is cheaper than extending its sign. */
enum { WIDENED_CODE_SHIFT = 24 };

ALWAYS_INLINE WideInts wide_load_u8(const void *bytes)
{
    return vec_load_u8(bytes);
}

ALWAYS_INLINE WideInts wide_load_i8(const void *bytes)
{
    return vec_load_i8(bytes);
}

ALWAYS_INLINE WideFloats wide_load_halves(const void *bytes)
{
    return vec_load_halves(bytes);
}

ALWAYS_INLINE WideFloats wide_load_bfloats(const void *bytes)
{
    return vec_load_bfloats(bytes);
}

ALWAYS_INLINE WideFloats wide_load_fp8(Fp8Format format, const void *bytes)
{
    return vec_fp8_to_float(format, vec_load_u8(bytes));
}

ALWAYS_INLINE WideDoubles wide_load_as_doubles(const float *values)
{
    return vec_load_as_doubles(values);
}

ALWAYS_INLINE WideFloats wide_splat(float x)
{
    return vec_splat(x);
}

ALWAYS_INLINE WideFloats wide_splat_half(const void *bytes)
{
    return vec_splat_half(bytes);
}

ALWAYS_INLINE void wide_widen_codes(I8x32 codes, WideInts out[VECTORS_IN_32])
{
    vec_widen_to_top(codes, out);
}

ALWAYS_INLINE WideLongs wide_load_pieces(size_t piece_bytes, const uint8_t *bytes, size_t stride)
{
    if (piece_bytes == 32)
        return LOAD(WideLongs, bytes);
    return (WideLongs)vec_join(LOAD(U8x16, bytes), LOAD(U8x16, bytes + stride));
}

ALWAYS_INLINE void wide_zip(size_t item_bytes, WideLongs a, WideLongs b, WideLongs out[2])
{
    U8x32 bytes[2];
    U16x16 pairs[2];
    if (item_bytes == 1) {
        vec_zip_u8((U8x32)a, (U8x32)b, bytes);
        out[0] = (WideLongs)bytes[0];
        out[1] = (WideLongs)bytes[1];
    } else if (item_bytes == 2) {
        vec_zip_u16((U16x16)a, (U16x16)b, pairs);
        out[0] = (WideLongs)pairs[0];
        out[1] = (WideLongs)pairs[1];
    } else {
        out[0] = (WideLongs)__builtin_shufflevector((U32x8)a, (U32x8)b, 0, 8, 1, 9, 4, 12, 5, 13);
        out[1] = (WideLongs)__builtin_shufflevector((U32x8)a, (U32x8)b, 2, 10, 3, 11, 6, 14, 7, 15);
    }
}

ALWAYS_INLINE WideFloats wide_fma(WideFloats a, WideFloats b, WideFloats c)
{
    return vec_fma(a, b, c);
}

ALWAYS_INLINE WideDoubles wide_fma_doubles(WideDoubles a, WideDoubles b, WideDoubles c)
{
    return vec_fma_doubles(a, b, c);
}

ALWAYS_INLINE WideDoubles wide_max_doubles(WideDoubles a, WideDoubles b)
{
    return vec_max_doubles(a, b);
}

ALWAYS_INLINE void wide_store_as(FloatFormat output, void *out, size_t index, WideFloats values)
{
    vec_store_as(output, out, index, values);
}

ALWAYS_INLINE void wide_stream(void *out, WideLongs values)
{
    VEC_STORE(out, values);
}

ALWAYS_INLINE void wide_end_streams(void)
{
}

ALWAYS_INLINE WideFloats wide_lookup(const WideFloats table[VECTORS_IN_16], WideInts index)
{
    return vec_lookup_floats(table[0], table[1], index);
}

ALWAYS_INLINE WideFloats wide_gather(const float *table, const uint8_t index[WIDE_LANES])
{
    return vec_gather(table, index);
}

/* A table has a plane for each byte of its entries, so one byte shuffle looks up that byte of 32 results. The planes
 * are then zipped together within each half of a vector, and the picks are in the order that this undoes. */
struct HalfTable {
    U8x16 low, high;
};

struct FloatTable {
    U8x16 planes[sizeof(float)];
};

typedef struct {
    U8x32 bytes;     /* the index of each code's byte */
    U8x32 low, high; /* 15 where the code is in that nibble */
} NibblePicks;

struct HalfPicks {
    NibblePicks nibbles;
};

struct FloatPicks {
    NibblePicks nibbles;
};

ALWAYS_INLINE NibblePicks nibble_picks(U8x32 places)
{
    const U8x32 high = (U8x32)((places & 1) == 1) & 15;
    return (NibblePicks){.bytes = (U8x32)((U16x16)places >> 1) & 15, .low = high ^ 15, .high = high};
}

ALWAYS_INLINE HalfPicks half_picks(U8x32 places)
{
    const U64x4 eights = (U64x4)places;
    return (HalfPicks){nibble_picks((U8x32)__builtin_shufflevector(eights, eights, 0, 2, 1, 3))};
}

ALWAYS_INLINE FloatPicks float_picks(U8x32 places)
{
    const U32x8 fours = (U32x8)places;
    return (FloatPicks){nibble_picks((U8x32)__builtin_shufflevector(fours, fours, 0, 2, 4, 6, 1, 3, 5, 7))};
}

ALWAYS_INLINE HalfTable half_table(FloatFormat format, const WideFloats values[VECTORS_IN_16])
{
    HalfTable table;
    if (format == FLOAT_F16)
        vec_split_bytes(vec_to_halves(values[0]), vec_to_halves(values[1]), &table.low, &table.high);
    else
        vec_split_bytes(vec_to_bfloats(values[0]), vec_to_bfloats(values[1]), &table.low, &table.high);
    return table;
}

ALWAYS_INLINE FloatTable float_table(const float values[16])
{
    FloatTable table;
    for (size_t i = 0; i < sizeof table; i++)
        table.planes[i % sizeof(float)][i / sizeof(float)] = ((const uint8_t *)values)[i];
    return table;
}

/* Gives each code a byte. */
ALWAYS_INLINE U8x32 pick_nibbles(const NibblePicks *picks, const uint8_t *packed)
{
    const U8x32 bytes = vec_lookup_bytes(LOAD(U8x16, packed), picks->bytes);
    return (bytes & picks->low) | ((U8x32)((U16x16)bytes >> 4) & picks->high);
}

ALWAYS_INLINE void look_up_halves(const HalfTable *table, const HalfPicks *picks, const uint8_t *packed,
                                  uint16_t out[32])
{
    const U8x32 codes = pick_nibbles(&picks->nibbles, packed);
    U8x32 results[2];
    vec_zip_u8(vec_lookup_bytes(table->low, codes), vec_lookup_bytes(table->high, codes), results);
    VEC_STORE(out, results[0]);
    VEC_STORE(out + 16, results[1]);
}

ALWAYS_INLINE void look_up_floats(const FloatTable *table, const FloatPicks *picks, const uint8_t *packed,
                                  WideFloats out[VECTORS_IN_32])
{
    const U8x32 codes = pick_nibbles(&picks->nibbles, packed);
    U8x32 low[2];
    U8x32 high[2];
    vec_zip_u8(vec_lookup_bytes(table->planes[0], codes), vec_lookup_bytes(table->planes[1], codes), low);
    vec_zip_u8(vec_lookup_bytes(table->planes[2], codes), vec_lookup_bytes(table->planes[3], codes), high);
#pragma GCC unroll 2
    for (size_t half = 0; half < 2; half++) {
        U16x16 values[2];
        vec_zip_u16((U16x16)low[half], (U16x16)high[half], values);
        out[2 * half] = (WideFloats)values[0];
        out[2 * half + 1] = (WideFloats)values[1];
    }
}
