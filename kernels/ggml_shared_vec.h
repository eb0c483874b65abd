/* The vector kernels of ggml's types share these helpers. Each kernel decodes one block; ggml.c has the layouts.
 * Loops are unrolled, so that their shifts and offsets are constants. */
#pragma once

#include "kernels/ggml_tables.h"
#include "kernels/vec_wide.h"

static const U32x8 lane_numbers = {0, 1, 2, 3, 4, 5, 6, 7};

/* Moves bits [from, from + bits) of each byte to start at bit `to`. */
ALWAYS_INLINE U8x32 move_bits(U8x32 bytes, size_t from, unsigned bits, unsigned to)
{
    const U16x16 moved = from > to ? (U16x16)bytes >> (int)(from - to) : (U16x16)bytes << (int)(to - from);
    return (U8x32)moved & (uint8_t)(((1U << bits) - 1) << to);
}

ALWAYS_INLINE U32x8 splat_word(const void *bytes)
{
    return (U32x8){0} + LOAD(uint32_t, bytes);
}

/* Reads eight fields of a bit stream. */
ALWAYS_INLINE I32x8 eight_fields(const uint8_t *bytes, unsigned bits)
{
    return (I32x8)(splat_word(bytes) >> lane_numbers * bits & ((1U << bits) - 1));
}

/* Negates value i if bit `first` + i of `signs` is set. */
ALWAYS_INLINE F32x8 apply_signs(F32x8 values, U32x8 signs, size_t first)
{
    return (F32x8)((U32x8)values ^ (signs << ((uint32_t)(31 - first) - lane_numbers) & 0x80000000));
}

/* A block's scales are computed together and then kept in memory, from where a load can splat one for free. */
typedef struct {
    float at[16];
} Scales;

ALWAYS_INLINE void set_scales(Scales *scales, size_t first, F32x8 values)
{
    VEC_STORE(scales->at + first, values);
    __asm__("" : "+m"(*scales)); /* Otherwise the compiler shuffles them out of a register. */
}

/* A sink is where values are stored. They are rounded to its format, which is a constant once a kernel is inlined. */
typedef struct {
    FloatFormat format;
    uint8_t *restrict at;
} Sink;

ALWAYS_INLINE Sink skip(Sink out, size_t count)
{
    return (Sink){.format = out.format, .at = out.at + count * float_bytes(out.format)};
}

ALWAYS_INLINE void store(Sink out, size_t index, F32x8 values)
{
    vec_store_as(out.format, out.at, index, values);
}

ALWAYS_INLINE void store_wide(Sink out, size_t index, WideFloats values)
{
    wide_store_as(out.format, out.at, index, values);
}
