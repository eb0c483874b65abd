/* In this part of the vector layer, the backend chooses the width: sixteen lanes with AVX-512, and otherwise the eight
 * of vec.h. A kernel steps by WIDE_LANES, so one source serves both. */
#pragma once

#include "kernels/vec.h"

#ifdef __AVX512F__
enum { WIDE_BYTES = 64 };
#else
enum { WIDE_BYTES = 32 };
#endif

enum {
    WIDE_LANES = WIDE_BYTES / sizeof(float),
    VECTORS_IN_16 = 16 / WIDE_LANES, /* the vectors that hold sixteen values */
    VECTORS_IN_32 = 32 / WIDE_LANES,
};

typedef float WideFloats __attribute__((vector_size(WIDE_BYTES)));
typedef double WideDoubles __attribute__((vector_size(WIDE_BYTES)));
typedef int32_t WideInts __attribute__((vector_size(WIDE_BYTES)));
typedef uint64_t WideLongs __attribute__((vector_size(WIDE_BYTES)));
typedef uint16_t WideShorts __attribute__((vector_size(WIDE_BYTES)));

/* Each backend defines these types, and the constant WIDENED_CODE_SHIFT. */
typedef struct HalfTable HalfTable;   /* sixteen 16-bit results */
typedef struct FloatTable FloatTable; /* sixteen floats */
typedef struct HalfPicks HalfPicks;   /* where in 16 bytes a HalfTable finds each of 32 codes */
typedef struct FloatPicks FloatPicks; /* where a FloatTable finds them */

/* These load WIDE_LANES consecutive numbers, and widen them. */
ALWAYS_INLINE WideInts wide_load_u8(const void *bytes);
ALWAYS_INLINE WideInts wide_load_i8(const void *bytes);
ALWAYS_INLINE WideFloats wide_load_halves(const void *bytes);
ALWAYS_INLINE WideFloats wide_load_bfloats(const void *bytes);
/* Loads WIDE_LANES numbers of a format with one byte for each. */
ALWAYS_INLINE WideFloats wide_load_fp8(Fp8Format format, const void *bytes);
/* Loads WIDE_LANES / 2 floats. */
ALWAYS_INLINE WideDoubles wide_load_as_doubles(const float *values);

ALWAYS_INLINE WideFloats wide_splat(float x);
/* Loads one half float into every lane. */
ALWAYS_INLINE WideFloats wide_splat_half(const void *bytes);
/* Widens each signed byte, and shifts it left by WIDENED_CODE_SHIFT. */
ALWAYS_INLINE void wide_widen_codes(I8x32 codes, WideInts out[VECTORS_IN_32]);

/* Fills a vector with pieces of 16 or 32 bytes, from places that are `stride` bytes apart. */
ALWAYS_INLINE WideLongs wide_load_pieces(size_t piece_bytes, const uint8_t *bytes, size_t stride);
/* Takes items of 1, 2 or 4 bytes from `a` and `b` in turn, within each sixteen bytes: out[0] has the first items. */
ALWAYS_INLINE void wide_zip(size_t item_bytes, WideLongs a, WideLongs b, WideLongs out[2]);

/* These compute a * b + c with one rounding, as fmaf(). */
ALWAYS_INLINE WideFloats wide_fma(WideFloats a, WideFloats b, WideFloats c);
ALWAYS_INLINE WideDoubles wide_fma_doubles(WideDoubles a, WideDoubles b, WideDoubles c);
/* Neither argument may hold a NaN. */
ALWAYS_INLINE WideDoubles wide_max_doubles(WideDoubles a, WideDoubles b);

/* Stores a vector from element `index` on, rounded to one of the FLOAT_OUTPUTS. */
ALWAYS_INLINE void wide_store_as(FloatFormat output, void *out, size_t index, WideFloats values);

/* Stores an aligned vector. Where it fills a cache line, it goes straight to memory, and the line is not fetched first.
 * Other threads may see such stores late, until wide_end_streams(). */
ALWAYS_INLINE void wide_stream(void *out, WideLongs values);
ALWAYS_INLINE void wide_end_streams(void);

/* Gives table[index[i]], for indices below 16. */
ALWAYS_INLINE WideFloats wide_lookup(const WideFloats table[VECTORS_IN_16], WideInts index);
/* Gives table[index[i]], for a table in memory. */
ALWAYS_INLINE WideFloats wide_gather(const float *table, const uint8_t index[WIDE_LANES]);

/* The functions below look up 32 codes of 4 bits, straight from their 16 bytes. Code i is in nibble places[i]. */
ALWAYS_INLINE HalfPicks half_picks(U8x32 places);
ALWAYS_INLINE FloatPicks float_picks(U8x32 places);
/* Rounds the values to FLOAT_F16 or FLOAT_BF16. */
ALWAYS_INLINE HalfTable half_table(FloatFormat format, const WideFloats values[VECTORS_IN_16]);
ALWAYS_INLINE FloatTable float_table(const float values[16]);
ALWAYS_INLINE void look_up_halves(const HalfTable *table, const HalfPicks *picks, const uint8_t *packed,
                                  uint16_t out[32]);
ALWAYS_INLINE void look_up_floats(const FloatTable *table, const FloatPicks *picks, const uint8_t *packed,
                                  WideFloats out[VECTORS_IN_32]);

#ifdef __AVX512F__
#include "kernels/vec_wide_512.h"
#else
#include "kernels/vec_wide_256.h"
#endif

ALWAYS_INLINE WideFloats wide_to_float(WideInts values)
{
    return __builtin_convertvector(values, WideFloats);
}

ALWAYS_INLINE bool wide_has_any_bit(WideLongs bits)
{
    uint64_t found = 0;
#pragma GCC unroll 8
    for (size_t lane = 0; lane < WIDE_BYTES / sizeof found; lane++)
        found |= bits[lane];
    return found != 0;
}
