/* Most kernels assemble 32 codes as signed bytes, then widen and scale them. The products are exact, so a fused
 * multiply-add rounds as the scalar code does. */
#include "kernels/ggml.h"
#include "kernels/ggml_grids_vec.h"
#include "kernels/ggml_shared_vec.h"

/* Widening may shift a code to the left, which this factor of its scale undoes. No half float underflows by it. */
#define UNSHIFT (1.0F / (1 << WIDENED_CODE_SHIFT))

/* Loads a block's only scale. */
ALWAYS_INLINE WideFloats block_scale(const uint8_t *half)
{
    return wide_splat_half(half) * UNSHIFT;
}

/* Loads the factor that eight of a block's scales share. */
ALWAYS_INLINE F32x8 half_scale(const uint8_t *half)
{
    return vec_splat_half(half) * UNSHIFT;
}

/* Stores code * scale + offset, with one scale and offset for the first 16 codes and one for the rest. */
ALWAYS_INLINE void store_affine(Sink out, U8x32 codes, const WideFloats scales[2], const WideFloats offsets[2])
{
    WideInts widened[VECTORS_IN_32];
    wide_widen_codes((I8x32)codes, widened);
#pragma GCC unroll 4
    for (size_t i = 0; i < VECTORS_IN_32; i++) {
        const size_t half = i / VECTORS_IN_16;
        const WideFloats x = wide_to_float(widened[i]);
        store_wide(out, WIDE_LANES * i, offsets ? wide_fma(x, scales[half], offsets[half]) : x * scales[half]);
    }
}

#define BOTH(vector) ((WideFloats[]){vector, vector})
#define PAIR(floats) ((WideFloats[]){wide_splat((floats)[0]), wide_splat((floats)[1])})

/* Returns the low nibbles of 16 bytes, then the high ones. */
ALWAYS_INLINE U8x32 nibbles(const uint8_t *bytes)
{
    return (U8x32)((U32x8)vec_load_twice(bytes) >> (lane_numbers & 4)) & 15;
}

/* Returns codes [32 * group, 32 * group + 32) of a plane that is 32 bytes wide, moved to start at bit `to`. */
ALWAYS_INLINE U8x32 plane(const uint8_t *bytes, unsigned bits, size_t group, unsigned to)
{
    return move_bits(LOAD(U8x32, bytes + group * bits / 8 * 32), group * bits % 8, bits, to);
}

ALWAYS_INLINE U8x32 five_bits(const uint8_t *bytes)
{
    const U8x32 high = vec_lookup_bytes(LOAD(U8x16, bytes), (U8x32)(lane_numbers / 2 * 0x01010101));
    const U8x32 bit = (U8x32)((U64x4){0} + 0x8040201008040201);
    return nibbles(bytes + 4) | ((U8x32)((high & bit) == bit) & 16);
}

ALWAYS_INLINE void store_bytes(Sink out, const uint8_t *codes, size_t count, WideFloats scale)
{
#pragma GCC unroll 32
    for (size_t i = 0; i < count; i += WIDE_LANES)
        store_wide(out, i, wide_to_float(wide_load_i8(codes + i)) * scale);
}

ALWAYS_INLINE void q4_0(const uint8_t *restrict block, Sink out)
{
    store_affine(out, nibbles(block + 2) - 8, BOTH(block_scale(block)), NULL);
}

ALWAYS_INLINE void q4_1(const uint8_t *restrict block, Sink out)
{
    store_affine(out, nibbles(block + 4), BOTH(block_scale(block)), BOTH(wide_splat_half(block + 2)));
}

ALWAYS_INLINE void q5_0(const uint8_t *restrict block, Sink out)
{
    store_affine(out, five_bits(block + 2) - 16, BOTH(block_scale(block)), NULL);
}

ALWAYS_INLINE void q5_1(const uint8_t *restrict block, Sink out)
{
    store_affine(out, five_bits(block + 4), BOTH(block_scale(block)), BOTH(wide_splat_half(block + 2)));
}

ALWAYS_INLINE void q8_0(const uint8_t *restrict block, Sink out)
{
    store_bytes(out, block + 2, 32, wide_splat_half(block));
}

ALWAYS_INLINE void q8_1(const uint8_t *restrict block, Sink out)
{
    store_bytes(out, block + 4, 32, wide_splat_half(block));
}

ALWAYS_INLINE void q8_k(const uint8_t *restrict block, Sink out)
{
    store_bytes(out, block + 4, 256, wide_splat(LOAD(float, block)));
}

ALWAYS_INLINE void q1_0(const uint8_t *restrict block, Sink out)
{
    const F32x8 negative = -vec_splat_half(block);
#pragma GCC unroll 16
    for (size_t v = 0; v < 16; v++)
        store(out, 8 * v, apply_signs(negative, splat_word(block + 2 + v / 4 * 4), v % 4 * 8));
}

ALWAYS_INLINE void store_two_bit_block(const uint8_t *restrict block, size_t weights, Sink out)
{
    const F32x8 levels = (F32x8){-1, 0, 1, 2, -1, 0, 1, 2} * vec_splat_half(block);
#pragma GCC unroll 16
    for (size_t v = 0; v < weights / 8; v++)
        store(out, 8 * v, vec_lookup_four(levels, splat_word(block + 2 + 2 * v) >> 2 * lane_numbers));
}

ALWAYS_INLINE void q2_0(const uint8_t *restrict block, Sink out)
{
    store_two_bit_block(block, 64, out);
}

ALWAYS_INLINE void pq2_0(const uint8_t *restrict block, Sink out)
{
    store_two_bit_block(block, 128, out);
}

ALWAYS_INLINE void store_mxfp4(Sink out, U8x32 codes, uint8_t exponent)
{
    /* This scale can be too small for UNSHIFT. */
    WideInts widened[VECTORS_IN_32];
    wide_widen_codes((I8x32)vec_lookup_bytes(LOAD(U8x16, ggml_fp4_values), codes), widened);
#pragma GCC unroll 4
    for (size_t i = 0; i < VECTORS_IN_32; i++)
        store_wide(out, WIDE_LANES * i, wide_to_float(widened[i] >> WIDENED_CODE_SHIFT) * ggml_mxfp4_scale(exponent));
}

ALWAYS_INLINE void mxfp4(const uint8_t *restrict block, Sink out)
{
    store_mxfp4(out, nibbles(block + 1), block[0]);
}

ALWAYS_INLINE void mxfp4_paired(const uint8_t *restrict block, Sink out)
{
    /* Each byte is doubled into a 16-bit lane, which then keeps one nibble in each half. */
    const U16x16 byte_of_lane = (U16x16){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} * 0x0101;
    const U16x16 doubled = (U16x16)vec_lookup_bytes(LOAD(U8x16, block + 1), (U8x32)byte_of_lane);
    store_mxfp4(out, (U8x32)((doubled & 0x000f) | (doubled >> 4 & 0x0f00)), block[0]);
}

ALWAYS_INLINE void nvfp4(const uint8_t *restrict block, Sink out)
{
    const I32x8 stored = vec_load_u8(block);
    Scales scales;
    set_scales(&scales, 0, vec_fp8_to_float(GGML_NVFP4_SCALE, stored & (stored != 0x7f) & 127) * (UNSHIFT / 2));
#pragma GCC unroll 2
    for (size_t g = 0; g < 2; g++) {
        const uint64_t first = LOAD(uint64_t, block + 4 + 16 * g);
        const uint64_t second = LOAD(uint64_t, block + 12 + 16 * g);
        const U8x32 codes = (U8x32)((U64x4){first, first, second, second} >> (U64x4){0, 4, 0, 4}) & 15;
        store_affine(skip(out, 32 * g), vec_lookup_bytes(LOAD(U8x16, ggml_fp4_values), codes), PAIR(scales.at + 2 * g),
                     NULL);
    }
}

ALWAYS_INLINE void q2_k(const uint8_t *restrict block, Sink out)
{
    Scales scales;
    Scales offsets;
#pragma GCC unroll 2
    for (size_t i = 0; i < 16; i += 8) {
        set_scales(&scales, i, half_scale(block + 80) * vec_to_float(vec_load_u8(block + i) & 15));
        set_scales(&offsets, i, -vec_splat_half(block + 82) * vec_to_float(vec_load_u8(block + i) >> 4));
    }
#pragma GCC unroll 8
    for (size_t g = 0; g < 8; g++)
        store_affine(skip(out, 32 * g), plane(block + 16, 2, g, 0), PAIR(scales.at + 2 * g), PAIR(offsets.at + 2 * g));
}

ALWAYS_INLINE void q3_k(const uint8_t *restrict block, Sink out)
{
    Scales scales;
#pragma GCC unroll 2
    for (unsigned i = 0; i < 2; i++) {
        const U32x8 high = splat_word(block + 104) >> ((U32x8){0, 8, 16, 24, 2, 10, 18, 26} + 4 * i) & 3;
        const I32x8 s = (vec_load_u8(block + 96) >> 4 * i & 15) | (I32x8)high << 4;
        set_scales(&scales, 8 * i, half_scale(block + 108) * vec_to_float(s - 32));
    }
#pragma GCC unroll 8
    for (size_t g = 0; g < 8; g++)
        store_affine(skip(out, 32 * g), (plane(block + 32, 2, g, 0) | plane(block, 1, g, 2)) - 4,
                     PAIR(scales.at + 2 * g), NULL);
}

/* Assembles eight six-bit numbers, from the word that holds the first four and a word with the others' low nibbles. */
ALWAYS_INLINE F32x8 six_bit_numbers(uint32_t first, uint32_t low)
{
    const uint64_t others = (low & 0x0f0f0f0f) | (first >> 2 & 0x30303030);
    const uint64_t bytes = (first & 0x3f3f3f3f) | others << 32;
    return vec_to_float(vec_load_u8(&bytes));
}

/* Decodes Q4_K, or Q5_K if there are high bits. */
ALWAYS_INLINE void scale_and_offset(const uint8_t *block, const uint8_t *high, const uint8_t *low, Sink out)
{
    const uint32_t shared = LOAD(uint32_t, block + 12);
    Scales scales;
    Scales offsets;
    set_scales(&scales, 0, half_scale(block) * six_bit_numbers(LOAD(uint32_t, block + 4), shared));
    set_scales(&offsets, 0, -vec_splat_half(block + 2) * six_bit_numbers(LOAD(uint32_t, block + 8), shared >> 4));
#pragma GCC unroll 8
    for (size_t g = 0; g < 8; g++) {
        const U8x32 codes = high ? plane(low, 4, g, 0) | plane(high, 1, g, 4) : plane(low, 4, g, 0);
        store_affine(skip(out, 32 * g), codes, BOTH(wide_splat(scales.at[g])), BOTH(wide_splat(offsets.at[g])));
    }
}

ALWAYS_INLINE void q4_k(const uint8_t *restrict block, Sink out)
{
    scale_and_offset(block, NULL, block + 16, out);
}

ALWAYS_INLINE void q5_k(const uint8_t *restrict block, Sink out)
{
    scale_and_offset(block, block + 16, block + 48, out);
}

ALWAYS_INLINE void q6_k(const uint8_t *restrict block, Sink out)
{
    Scales scales;
#pragma GCC unroll 2
    for (size_t i = 0; i < 16; i += 8)
        set_scales(&scales, i, half_scale(block + 208) * vec_to_float(vec_load_i8(block + 192 + i)));
#pragma GCC unroll 8
    for (size_t g = 0; g < 8; g++) {
        const U8x32 low = plane(block + g / 4 * 64 + g % 2 * 32, 4, g / 2 % 2, 0);
        store_affine(skip(out, 32 * g), (low | plane(block + 128, 2, g, 4)) - 32, PAIR(scales.at + 2 * g), NULL);
    }
}

/* Returns the first digit of each fraction in base 3, less one. */
ALWAYS_INLINE U8x32 first_digits(U8x32 fractions)
{
    const I8x32 centred = (I8x32)(fractions - 128);
    return (U8x32)((centred < -42) - (centred > 42));
}

/* Multiplies each byte by its 16-bit lane's factor. */
ALWAYS_INLINE U8x32 multiply_bytes(U8x32 bytes, U16x16 factors)
{
    return (U8x32)(((U16x16)bytes * factors & 0xff) | ((U16x16)bytes & 0xff00) * factors);
}

ALWAYS_INLINE void tq1_0(const uint8_t *restrict block, Sink out)
{
    static const U16x16 powers[] = {
        {1, 1, 1, 1, 1, 1, 1, 1, 3, 3, 3, 3, 3, 3, 3, 3},
        {9, 9, 9, 9, 9, 9, 9, 9, 27, 27, 27, 27, 27, 27, 27, 27},
        {81, 81, 81, 81, 81, 81, 81, 81, 1, 1, 3, 3, 9, 9, 27, 27},
    };
    const WideFloats d = block_scale(block + 52);
    U8x32 fractions = LOAD(U8x32, block);
#pragma GCC unroll 5
    for (size_t g = 0; g < 5; g++, fractions += fractions + fractions)
        store_affine(skip(out, 32 * g), first_digits(fractions), BOTH(d), NULL);
    const U8x32 middle = vec_load_twice(block + 32);
    const U8x32 last = (U8x32)vec_select((I32x8)(lane_numbers < 4), (I32x8)middle, (I32x8)splat_word(block + 48));
#pragma GCC unroll 3
    for (size_t g = 0; g < 3; g++)
        store_affine(skip(out, 160 + 32 * g), first_digits(multiply_bytes(g < 2 ? middle : last, powers[g])), BOTH(d),
                     NULL);
}

ALWAYS_INLINE void ptq1_0(const uint8_t *restrict block, Sink out)
{
    static const U16x16 powers[] = {
        {1, 1, 1, 1, 1, 1, 1, 1, 3, 3, 3, 3, 3, 3, 3, 3},
        {9, 9, 9, 9, 9, 9, 9, 9, 27, 27, 27, 27, 27, 27, 27, 27},
        {81, 81, 81, 81, 81, 81, 81, 81, 1, 1, 1, 1, 3, 3, 3, 3},
        {9, 9, 9, 9, 27, 27, 27, 27, 81, 81, 81, 81, 1, 3, 9, 27},
    };
    const U8x32 first = vec_load_twice(block);
    const I32x8 middle = (I32x8)((U64x4){0} + LOAD(uint64_t, block + 16));
    const I32x8 last = (I32x8)((U16x16){0} + LOAD(uint16_t, block + 24));
    const U8x32 fractions[] = {
        first,
        first,
        (U8x32)vec_select((I32x8)(lane_numbers < 4), (I32x8)first, middle),
        (U8x32)vec_select((I32x8)(lane_numbers < 6), middle, last),
    };
    const WideFloats d = block_scale(block + 26);
#pragma GCC unroll 4
    for (size_t g = 0; g < 4; g++)
        store_affine(skip(out, 32 * g), first_digits(multiply_bytes(fractions[g], powers[g])), BOTH(d), NULL);
}

ALWAYS_INLINE void tq2_0(const uint8_t *restrict block, Sink out)
{
#pragma GCC unroll 8
    for (size_t g = 0; g < 8; g++)
        store_affine(skip(out, 32 * g), plane(block, 2, g, 0) - 1, BOTH(block_scale(block + 64)), NULL);
}

ALWAYS_INLINE void store_iq4(Sink out, const uint8_t *codes, WideFloats scale)
{
    store_affine(out, vec_lookup_bytes(LOAD(U8x16, ggml_iq4_values), nibbles(codes)), BOTH(scale), NULL);
}

ALWAYS_INLINE void iq4_nl(const uint8_t *restrict block, Sink out)
{
    store_iq4(out, block + 2, block_scale(block));
}

ALWAYS_INLINE void iq4_xs(const uint8_t *restrict block, Sink out)
{
    const I32x8 s = eight_fields(block + 2, 2) << 4 | eight_fields(block + 4, 4);
    Scales scales;
    set_scales(&scales, 0, half_scale(block) * vec_to_float(s - 32));
#pragma GCC unroll 8
    for (size_t g = 0; g < 8; g++)
        store_iq4(skip(out, 32 * g), block + 8 + 16 * g, wide_splat(scales.at[g]));
}

#define EACH_BLOCK(name, weights, bytes, constant)                                                                     \
    for (Sink sink = {.format = constant, .at = out}; count; count--, blocks += (bytes), sink = skip(sink, weights))   \
    name(blocks, sink)

#define DEFINE_KERNEL(name, id, weights, bytes)                                                                        \
    static void dequantize_##name(const uint8_t *restrict blocks, size_t count, FloatFormat output,                    \
                                  void *restrict out)                                                                  \
    {                                                                                                                  \
        if (output == FLOAT_F16)                                                                                       \
            EACH_BLOCK(name, weights, bytes, FLOAT_F16);                                                               \
        else if (output == FLOAT_BF16)                                                                                 \
            EACH_BLOCK(name, weights, bytes, FLOAT_BF16);                                                              \
        else                                                                                                           \
            EACH_BLOCK(name, weights, bytes, FLOAT_F32);                                                               \
    }
GGML_BLOCK_TYPES(DEFINE_KERNEL)

const GgmlKernels SIMD_VECTOR(ggml_kernels) = {.dequantize = {GGML_BLOCK_TYPES(GGML_KERNEL_ROW)}};
