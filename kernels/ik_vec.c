/* Each kernel decodes one block, 32 weights at a time; ik.c has the layouts. */
#include "kernels/ggml_shared_vec.h"
#include "kernels/ik.h"

#define EACH_GROUP(g) _Pragma("GCC unroll 8") for (size_t g = 0; (g) < 8; (g)++)

ALWAYS_INLINE U8x32 two_bits(const uint8_t *bytes, size_t g, unsigned to)
{
    return move_bits(LOAD(U8x32, bytes + g / 4 * 32), g % 4 * 2, 2, to);
}

/* A byte's two nibbles are 16 weights apart for near_nibbles(), and 32 for far_nibbles(). */
ALWAYS_INLINE U8x32 near_nibbles(U8x32 twice)
{
    return (U8x32)((U32x8)twice >> (U32x8){0, 0, 0, 0, 4, 4, 4, 4}) & 15;
}

ALWAYS_INLINE U8x32 far_nibbles(const uint8_t *bytes, size_t g)
{
    return move_bits(LOAD(U8x32, bytes + g / 2 * 32), g % 2 * 4, 4, 0);
}

ALWAYS_INLINE U8x32 look_up(const void *table, U8x32 codes)
{
    return vec_lookup_bytes(LOAD(U8x16, table), codes);
}

ALWAYS_INLINE U8x32 look_up_32(const void *table, U8x32 codes, U8x32 high, size_t bit)
{
    const U8x32 is_low = (U8x32)((high & (uint8_t)(1 << bit)) == 0);
    return (look_up(table, codes) & is_low) | (look_up((const uint8_t *)table + 16, codes) & ~is_low);
}

ALWAYS_INLINE U8x32 three_bits(const uint8_t *bytes, size_t g)
{
    return look_up(ik_3bit_values, two_bits(bytes, g, 0) | move_bits(LOAD(U8x32, bytes + 64), g, 1, 2));
}

ALWAYS_INLINE U8x32 five_bits(const uint8_t *bytes, size_t g)
{
    return look_up_32(ik_5bit_values, far_nibbles(bytes, g), LOAD(U8x32, bytes + 128), g);
}

/* Holds the scales of 8 or 16 runs, and what their flags add to each value. */
typedef struct {
    Scales scales, shifts;
} Runs;

ALWAYS_INLINE void set_runs(Runs *runs, size_t first, float scale, I32x8 factors, I32x8 shifts)
{
    set_scales(&runs->scales, first, scale * vec_to_float(factors));
    set_scales(&runs->shifts, first, vec_to_float(shifts));
}

ALWAYS_INLINE void store_group(Sink out, size_t g, U8x32 values, const Runs *runs, size_t run)
{
    uint8_t bytes[32];
    VEC_STORE(bytes, values);
    __asm__("" : "+m"(bytes)); /* The bytes go through memory, since a load widens them for free. */
#pragma GCC unroll 4
    for (size_t i = 0; i < 32; i += WIDE_LANES) {
        const size_t index = (32 * g + i) / run;
        const WideFloats shifted = wide_to_float(wide_load_i8(bytes + i)) + runs->shifts.at[index];
        store_wide(out, 32 * g + i, wide_splat(runs->scales.at[index]) * shifted);
    }
}

/* Reads eight nibbles, of which byte i holds numbers i and i + 4. */
ALWAYS_INLINE I32x8 crossed_nibbles(const uint8_t *bytes)
{
    return (I32x8)(splat_word(bytes) >> (U32x8){0, 8, 16, 24, 4, 12, 20, 28} & 15);
}

#define BLOCK(name) ALWAYS_INLINE void name(__attribute__((unused)) float D, const uint8_t *block, Sink out)

BLOCK(q6_0)
{
    const U64x4 high = ((U64x4){0} + LOAD(uint64_t, block + 2)) >> (U64x4){0, 4, 2, 6};
    const U8x32 codes = (near_nibbles(vec_load_twice(block + 10)) | move_bits((U8x32)high, 0, 2, 4)) - 32;
#pragma GCC unroll 4
    for (size_t i = 0; i < 32; i += 8)
        store(out, i, vec_to_float(vec_load_i8((const uint8_t *)&codes + i)) * vec_splat_half(block));
}

BLOCK(iq2_k)
{
    Runs runs;
    for (size_t i = 0; i < 2; i++)
        set_runs(&runs, 8 * i, vec_load_half(block), eight_fields(block + 4 + 4 * i, 4) - 8,
                 5 * eight_fields(block + 2 + i, 1));
    EACH_GROUP(g)
    store_group(out, g, look_up(ik_2bit_values, two_bits(block + 12, g, 0)), &runs, 16);
}

BLOCK(iq3_k)
{
    Runs runs;
    for (size_t i = 0; i < 2; i++)
        set_runs(&runs, 8 * i, vec_load_half(block),
                 (2 * eight_fields(block + 6 + 4 * i, 4) + 1) * (1 - 2 * eight_fields(block + 4 + i, 1)),
                 4 * eight_fields(block + 2 + i, 1));
    EACH_GROUP(g)
    store_group(out, g, three_bits(block + 14, g), &runs, 16);
}

ALWAYS_INLINE void set_six_bit_runs(Runs *runs, const uint8_t *block, int shift)
{
    for (size_t i = 0; i < 2; i++)
        set_runs(runs, 8 * i, vec_load_half(block),
                 eight_fields(block + 8 + 4 * i, 4) + 16 * eight_fields(block + 4 + 2 * i, 2) - 32,
                 shift * eight_fields(block + 2 + i, 1));
}

BLOCK(iq4_k)
{
    Runs runs;
    set_six_bit_runs(&runs, block, 4);
    EACH_GROUP(g)
    store_group(out, g, look_up(ggml_iq4_values, near_nibbles(vec_load_twice(block + 16 + 16 * g))), &runs, 16);
}

BLOCK(iq5_k)
{
    Runs runs;
    set_six_bit_runs(&runs, block, 2);
    EACH_GROUP(g)
    store_group(out, g, five_bits(block + 16, g), &runs, 16);
}

BLOCK(iq6_k)
{
    Runs runs;
    for (size_t i = 0; i < 2; i++)
        set_runs(&runs, 8 * i, vec_load_half(block), vec_load_i8(block + 4 + 8 * i), eight_fields(block + 2 + i, 1));
    EACH_GROUP(g)
    {
        const U8x32 codes = far_nibbles(block + 20, g) | two_bits(block + 148, g, 4);
#pragma GCC unroll 4
        for (size_t i = 32 * g; i < 32 * g + 32; i += 8) {
            const F32x8 q = vec_to_float(vec_load_u8((const uint8_t *)&codes + i % 32));
            store(out, i, vec_splat(runs.scales.at[i / 16]) * (IK_6BIT_VALUE(q) + runs.shifts.at[i / 16]));
        }
    }
}

BLOCK(iq4_ks)
{
    Runs runs;
    set_runs(&runs, 0, D, (vec_load_u8(block) & 254) - 127, 4 * (vec_load_u8(block) & 1));
    EACH_GROUP(g)
    store_group(out, g, look_up(ggml_iq4_values, near_nibbles(vec_load_twice(block + 8 + 16 * g))), &runs, 32);
}

BLOCK(iq2_ks)
{
    Runs runs;
    set_runs(&runs, 0, D, eight_fields(block + 2, 4) + 16 * eight_fields(block + 1, 1) - 16,
             5 * eight_fields(block, 1));
    EACH_GROUP(g)
    store_group(out, g, look_up(ik_2bit_values, two_bits(block + 6, g, 0)), &runs, 32);
}

BLOCK(iq4_kss)
{
    Runs runs;
    I32x8 scales;
    /* The product gathers bits that are 16 apart. */
    EACH_GROUP(g)
    {
        const uint64_t lowest = 0x0001000100010001;
        const uint64_t first_four = LOAD(uint64_t, block + 16 * g) & lowest;
        const uint64_t last_four = LOAD(uint64_t, block + 16 * g + 8) & lowest;
        const uint64_t bits = first_four | last_four << 4;
        scales[g] = (int32_t)(bits * 0x0001000200040008 >> 48 & 255);
    }
    set_runs(&runs, 0, D, (scales & 254) - 127, 4 * (scales & 1));
    EACH_GROUP(g)
    {
        const U16x16 words = (U16x16)vec_load_twice(block + 16 * g) & 0xfffe;
        store_group(out, g, look_up(ggml_iq4_values, near_nibbles((U8x32)(words ^ words >> 1))), &runs, 32);
    }
}

BLOCK(iq5_ks)
{
    Runs runs;
    set_runs(&runs, 0, D, (vec_load_u8(block) & 254) - 127, 2 * (vec_load_u8(block) & 1));
    EACH_GROUP(g)
    store_group(out, g, five_bits(block + 8, g), &runs, 32);
}

BLOCK(iq3_ks)
{
    Runs runs;
    set_runs(&runs, 0, D, crossed_nibbles(block + 2) + 16 * eight_fields(block, 1) - 16,
             4 * eight_fields(block + 1, 1));
    EACH_GROUP(g)
    store_group(out, g, three_bits(block + 6, g), &runs, 32);
}

BLOCK(iq2_kl)
{
    const U8x32 doubled = {0, 0, 1, 1, 2,  2,  3,  3,  4,  4,  5,  5,  6,  6,  7,  7,
                           8, 8, 9, 9, 10, 10, 11, 11, 12, 12, 13, 13, 14, 14, 15, 15};
    Runs runs;
    set_runs(&runs, 0, D, crossed_nibbles(block + 2) + 16 * eight_fields(block, 2) - 32, (I32x8){0});
    EACH_GROUP(g)
    {
        const U8x32 codes = move_bits(look_up(block + 6 + g / 2 * 16, doubled), g % 2 * 4, 4, 0);
        const U16x16 pairs = (U16x16)look_up_32(ik_pairs, codes, look_up(block + 70, doubled), g);
        store_group(out, g, look_up(ik_3bit_values, (U8x32)((pairs >> 3 & 7) | (pairs & 0x700))), &runs, 32);
    }
}

#define M1 IK_TRELLIS_MULTIPLIER
#define M2 (M1 * M1)
#define M4 (M2 * M2)
static const U32x8 eight_powers = {M1, M2, M2 *M1, M4, M4 *M1, M4 *M2, M4 *M2 *M1, M4 *M4};
static const U32x8 four_powers = {M1, M2, M2 *M1, M4, M1, M2, M2 *M1, M4};

/* Each byte is masked to 6 bits, so their sum cannot carry out of a byte. */
ALWAYS_INLINE F32x8 trellis_values(U32x8 indices, U32x8 powers)
{
    const U32x8 bytes = (indices + 4096) * powers & 0x3f3f3f3f;
    const U32x8 pairs = bytes + (bytes >> 16);
    return vec_to_float((I32x8)((pairs + (pairs >> 8)) & 255) - 126);
}

ALWAYS_INLINE F32x8 trellis_values_of_word(const uint8_t *word)
{
    return trellis_values(splat_word(word) & 0xffff, eight_powers);
}

BLOCK(iq1_kt)
{
    EACH_GROUP(g)
    {
        const float scale = D * (float)ggml_iq4_values[block[g] & 15];
        const U32x8 indices = (U32x8)(vec_load_u8(block + 8 + 4 * g) |
                                      (vec_load_u8(block + 40 + g % 4 * 4) >> (int)(g / 4 * 4) & 15) << 8) |
                              (splat_word(block + g) >> (lane_numbers + 4) & 1) << 12;
#pragma GCC unroll 4
        for (uint32_t i = 0; i < 4; i++)
            store(out, 32 * g + (size_t)8 * i,
                  scale * trellis_values((U32x8)vec_lookup_eight((F32x8)indices, (U32x8){0} + i), eight_powers));
    }
}

BLOCK(iq2_kt)
{
    EACH_GROUP(g)
    {
        const float scale = D * (float)ggml_iq4_values[block[g % 4] >> g / 4 * 4 & 15];
#pragma GCC unroll 4
        for (size_t i = 4 * g; i < 4 * g + 4; i++)
            store(out, 8 * i, scale * trellis_values_of_word(block + 4 + 2 * i));
    }
}

BLOCK(iq3_kt)
{
    EACH_GROUP(g)
    {
        const float scale = D * (float)(block[g % 4] >> g / 4 * 4 & 15);
#pragma GCC unroll 4
        for (size_t i = 4 * g; i < 4 * g + 4; i++) {
            const F32x8 magnitudes = scale * (F32x8)((U32x8)trellis_values_of_word(block + 4 + 2 * i) & 0x7fffffff);
            const U32x8 signs = (U32x8)vec_load_u8(block + 68 + i % 4 * 8) << (uint32_t)(31 - g) & 0x80000000;
            store(out, 8 * i, (F32x8)((U32x8)magnitudes ^ signs));
        }
    }
}

BLOCK(iq4_kt)
{
    EACH_GROUP(g)
    {
        const U32x8 word = splat_word(block + 4 * g);
        const float scale = D * (float)((block[4 * g] >> 1) - 64);
        const U32x8 indices = (U32x8)(vec_load_u8(block + 32 + 8 * g) |
                                      (vec_load_u8(block + 96 + g % 4 * 8) >> (int)(g / 4 * 4) & 15) << 8) |
                              (word >> (3 * lane_numbers + 8) & 7) << 12 | (word & 1) << 15;
#pragma GCC unroll 4
        for (uint32_t i = 0; i < 4; i++)
            store(out, 32 * g + (size_t)8 * i,
                  scale * trellis_values((U32x8)vec_lookup_eight((F32x8)indices, (lane_numbers >> 2) + 2 * i),
                                         four_powers));
    }
}

/* Unrolling gives each output its own loop. */
#define DEQUANTIZE(name, id, prefix, weights, bytes)                                                                   \
    static void dequantize_##name(float scale, const uint8_t *blocks, size_t count, FloatFormat output, void *out)     \
    {                                                                                                                  \
        _Pragma("GCC unroll 3") for (FloatFormat format = 0; format < FLOAT_OUTPUTS; format++)                         \
        {                                                                                                              \
            for (size_t i = 0; format == output && i < count; i++)                                                     \
                name(scale, blocks + i * (bytes), skip((Sink){.format = format, .at = out}, i * (weights)));           \
        }                                                                                                              \
    }
IK_TYPES(DEQUANTIZE)

const IkKernels SIMD_VECTOR(ik_kernels) = {.dequantize = {IK_TYPES(IK_KERNEL_ROW)}};
