/* These are the vector kernels of the types with a grid, for ggml_vec.c. Each scales the grid's few levels, and looks a
 * packed entry's fields up in those. */
#pragma once

#include "kernels/ggml_shared_vec.h"

ALWAYS_INLINE F32x8 four_levels(const void *levels)
{
    const uint32_t twice[] = {LOAD(uint32_t, levels), LOAD(uint32_t, levels)};
    return vec_to_float(vec_load_i8(twice));
}

ALWAYS_INLINE F32x8 two_bit_entry(F32x8 levels, uint16_t entry)
{
    return vec_lookup_four(levels, (U32x8)((U16x16){0} + entry) >> 2 * lane_numbers);
}

ALWAYS_INLINE F32x8 three_bit_entries(F32x8 levels, uint16_t first, uint16_t second)
{
    return vec_lookup_eight(levels, ((U32x8){0} + (first | (uint32_t)second << 12)) >> 3 * lane_numbers);
}

/* d * (2 * s + 1) */
ALWAYS_INLINE F32x8 odd_scales(F32x8 d, I32x8 s)
{
    return d * vec_to_float(s + s + 1);
}

ALWAYS_INLINE U8x32 with_parity(U8x32 signs)
{
    const U8x16 parity = {0, 128, 128, 0, 128, 0, 0, 128, 128, 0, 0, 128, 0, 128, 128, 0};
    return signs | vec_lookup_bytes(parity, (signs & 15) ^ move_bits(signs, 4, 4, 0));
}

/* Unpacks eight words of 4 x 7 signs and 4 bits of s. */
ALWAYS_INLINE void unpack_words(U32x8 words, F32x8 d, uint8_t signs[32], Scales *scales)
{
    const U32x8 pairs = (words & 0x3fff) | (words << 2 & 0x3fff0000);
    VEC_STORE(signs, with_parity((U8x32)((pairs & 0x007f007f) | (pairs << 1 & 0x7f007f00))));
    set_scales(scales, 0, odd_scales(d, (I32x8)(words >> 28)));
}

ALWAYS_INLINE void nibble_scales(const uint8_t nibbles[8], F32x8 d, Scales *scales)
{
    set_scales(scales, 0, odd_scales(d, eight_fields(nibbles, 4)));
    set_scales(scales, 8, odd_scales(d, eight_fields(nibbles + 4, 4)));
}

/* Stores vector `v` of a group of 32 weights. */
ALWAYS_INLINE void store_signed(Sink out, size_t group, size_t v, F32x8 magnitudes, const uint8_t signs[32])
{
    store(out, 32 * group + 8 * v, apply_signs(magnitudes, splat_word(signs + 4 * group), 8 * v));
}

ALWAYS_INLINE void iq2_xxs(const uint8_t *restrict block, Sink out)
{
    const U32x8 a = LOAD(U32x8, block + 2);
    const U32x8 b = LOAD(U32x8, block + 34);
    uint8_t signs[32];
    Scales scales;
    unpack_words((U32x8){a[1], a[3], a[5], a[7], b[1], b[3], b[5], b[7]}, vec_splat_half(block) / 8, signs, &scales);
    const F32x8 levels = four_levels(ggml_iq2_levels);
    for (size_t g = 0; g < 8; g++) {
#pragma GCC unroll 4
        for (size_t v = 0; v < 4; v++)
            store_signed(out, g, v, two_bit_entry(levels * scales.at[g], ggml_iq2_xxs_grid[block[2 + 8 * g + v]]),
                         signs);
    }
}

ALWAYS_INLINE void iq2_xs(const uint8_t *restrict block, Sink out)
{
    uint8_t signs[32];
    VEC_STORE(signs, vec_narrow_u16((U16x16)with_parity((U8x32)(LOAD(U16x16, block + 2) >> 9))));
    VEC_STORE(signs + 16, vec_narrow_u16((U16x16)with_parity((U8x32)(LOAD(U16x16, block + 34) >> 9))));
    Scales scales;
    nibble_scales(block + 66, vec_splat_half(block) / 8, &scales);
    const F32x8 levels = four_levels(ggml_iq2_levels);
    for (size_t g = 0; g < 8; g++) {
#pragma GCC unroll 4
        for (size_t v = 0; v < 4; v++) {
            const uint16_t entry = ggml_iq2_xs_grid[LOAD(uint16_t, block + 2 + 8 * g + 2 * v) & 511];
            store_signed(out, g, v, two_bit_entry(levels * scales.at[2 * g + v / 2], entry), signs);
        }
    }
}

ALWAYS_INLINE void iq2_s(const uint8_t *restrict block, Sink out)
{
    Scales scales;
    nibble_scales(block + 74, vec_splat_half(block) / 8, &scales);
    const F32x8 levels = four_levels(ggml_iq2_levels);
    for (size_t g = 0; g < 8; g++) {
#pragma GCC unroll 4
        for (size_t v = 0; v < 4; v++) {
            const uint16_t entry = ggml_iq2_s_grid[block[2 + 4 * g + v] | (block[66 + g] << (8 - 2 * v) & 0x300)];
            store_signed(out, g, v, two_bit_entry(levels * scales.at[2 * g + v / 2], entry), block + 34);
        }
    }
}

ALWAYS_INLINE void iq3_xxs(const uint8_t *restrict block, Sink out)
{
    uint8_t signs[32];
    Scales scales;
    unpack_words(LOAD(U32x8, block + 66), vec_splat_half(block) / 4, signs, &scales);
    const F32x8 levels = vec_to_float(vec_load_i8(ggml_iq3_xxs_levels));
    for (size_t g = 0; g < 8; g++) {
#pragma GCC unroll 4
        for (size_t v = 0; v < 4; v++) {
            const uint8_t *index = block + 2 + 8 * g + 2 * v;
            const uint16_t first = ggml_iq3_xxs_grid[index[0]];
            const uint16_t second = ggml_iq3_xxs_grid[index[1]];
            store_signed(out, g, v, three_bit_entries(levels * scales.at[g], first, second), signs);
        }
    }
}

ALWAYS_INLINE void iq3_s(const uint8_t *restrict block, Sink out)
{
    Scales scales;
    set_scales(&scales, 0, odd_scales(vec_splat_half(block), eight_fields(block + 106, 4)));
    const F32x8 levels = vec_to_float(vec_load_i8(ggml_iq3_s_levels));
    for (size_t g = 0; g < 8; g++) {
#pragma GCC unroll 4
        for (size_t v = 0; v < 4; v++) {
            const uint8_t *low = block + 2 + 8 * g + 2 * v;
            const uint16_t first = ggml_iq3_s_grid[low[0] | (block[66 + g] << (8 - 2 * v) & 256)];
            const uint16_t second = ggml_iq3_s_grid[low[1] | (block[66 + g] << (7 - 2 * v) & 256)];
            store_signed(out, g, v, three_bit_entries(levels * scales.at[g], first, second), block + 74);
        }
    }
}

ALWAYS_INLINE void iq1_s(const uint8_t *restrict block, Sink out)
{
    Scales scales;
    set_scales(&scales, 0, odd_scales(vec_splat_half(block), vec_load_u16(block + 34) >> 12 & 7));
    const F32x8 moved[] = {four_levels(ggml_iq1_levels) + 0.125F, four_levels(ggml_iq1_levels) - 0.125F};
    for (size_t g = 0; g < 8; g++) {
        const uint16_t word = LOAD(uint16_t, block + 34 + 2 * g);
        const F32x8 levels = moved[word >> 15] * scales.at[g];
#pragma GCC unroll 4
        for (size_t v = 0; v < 4; v++) {
            const int index = block[2 + 4 * g + v] | bit_field(word, 3 * v, 3) << 8;
            store(out, 32 * g + 8 * v, two_bit_entry(levels, ggml_iq1_grid[index]));
        }
    }
}

ALWAYS_INLINE void iq1_m(const uint8_t *restrict block, Sink out)
{
    const uint16_t d = ggml_iq1_m_half(block + 48);
    Scales scales;
#pragma GCC unroll 2
    for (size_t i = 0; i < 2; i++) {
        const U32x8 s = splat_word(block + 48 + 4 * i) >> (U32x8){0, 3, 6, 9, 16, 19, 22, 25} & 7;
        set_scales(&scales, 8 * i, odd_scales(vec_splat_half(&d), (I32x8)s));
    }
    const F32x8 moved[] = {four_levels(ggml_iq1_levels) + 0.125F, four_levels(ggml_iq1_levels) - 0.125F};
    for (size_t g = 0; g < 8; g++) {
        const uint16_t word = LOAD(uint16_t, block + 32 + 2 * g);
#pragma GCC unroll 4
        for (size_t v = 0; v < 4; v++) {
            const F32x8 levels = moved[bit_field(word, 4 * v + 3, 1)] * scales.at[2 * g + v / 2];
            const int index = block[4 * g + v] | bit_field(word, 4 * v, 3) << 8;
            store(out, 32 * g + 8 * v, two_bit_entry(levels, ggml_iq1_grid[index]));
        }
    }
}
