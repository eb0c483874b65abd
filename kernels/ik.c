/* Each function gives weight j of a block, whose row has the scale D. In the layouts above them, d is a half float, x
 * is 16 flags and name[n] is n bytes. The two products are each rounded, from the left. */
#include "kernels/ik.h"

#include <stdlib.h>

#define TYPE_ROW(name, id, prefix, weights, bytes) {#name, id, prefix, weights, bytes},
const IkType ik_types[IK_TYPE_COUNT] = {IK_TYPES(TYPE_ROW)};

const int8_t ik_2bit_values[16] = {-31, -13, 1, 17}, ik_3bit_values[16] = {-63, -40, -23, -10, 1, 13, 28, 47};
const int8_t ik_5bit_values[32] = {-126, -114, -103, -92, -83, -74, -65, -57, -50, -43, -36, -30, -24, -18, -12, -6,
                                   -1,   5,    11,   17,  23,  29,  36,  43,  51,  59,  68,  77,  87,  97,  109, 121};
const uint8_t ik_pairs[32] = {002, 005, 010, 013, 015, 017, 021, 022, 024, 025, 026, 030, 034, 035, 037, 042,
                              043, 044, 045, 046, 051, 052, 053, 054, 055, 060, 062, 064, 066, 067, 072, 075};

/* As in ggml.c: each run of `width` bytes holds `width` fields in its lowest bits, and the next in those above. */
ALWAYS_INLINE int plane(const uint8_t *bytes, unsigned bits, unsigned width, unsigned j)
{
    const unsigned per_byte = 8 / bits;
    return bit_field(bytes[j / (width * per_byte) * width + j % width], j / width % per_byte * bits, bits);
}

ALWAYS_INLINE float half_at(const uint8_t *bytes)
{
    return half_to_float(LOAD(uint16_t, bytes));
}

ALWAYS_INLINE float product(float scale, int factor, int value)
{
    return scale * (float)factor * (float)value;
}

ALWAYS_INLINE int flag(const uint8_t *bytes, unsigned index)
{
    return plane(bytes, 1, 1, index);
}

/* q[64], high[32] */
ALWAYS_INLINE int three_bits(const uint8_t *bytes, unsigned j)
{
    return ik_3bit_values[plane(bytes, 2, 32, j) + 4 * plane(bytes + 64, 1, 32, j)];
}

/* q[128], high[32] */
ALWAYS_INLINE int five_bits(const uint8_t *bytes, unsigned j)
{
    return ik_5bit_values[plane(bytes, 4, 32, j) + 16 * plane(bytes + 128, 1, 32, j)];
}

/* high[4], low[8] */
ALWAYS_INLINE int six_bit_scale(const uint8_t *bytes, unsigned j)
{
    return plane(bytes + 4, 4, 1, j / 16) + 16 * plane(bytes, 2, 1, j / 16) - 32;
}

#define WEIGHT(name) ALWAYS_INLINE float name(__attribute__((unused)) float D, const uint8_t *block, unsigned j)

/* d, high[8], q[16] */
WEIGHT(q6_0)
{
    const int low = plane(block + 10, 4, 16, j);
    const int high = bit_field(block[2 + j % 8], j / 8 % 2 * 4 + j / 16 * 2, 2);
    return (float)(low + 16 * high - 32) * half_at(block);
}

/* d, x, scales[8], q[64] */
WEIGHT(iq2_k)
{
    return product(half_at(block), plane(block + 4, 4, 1, j / 16) - 8,
                   ik_2bit_values[plane(block + 12, 2, 32, j)] + 5 * flag(block + 2, j / 16));
}

/* d, x, the scales' signs[2], scales[8], q[96] */
WEIGHT(iq3_k)
{
    return product(half_at(block), (2 * plane(block + 6, 4, 1, j / 16) + 1) * (1 - 2 * flag(block + 4, j / 16)),
                   three_bits(block + 14, j) + 4 * flag(block + 2, j / 16));
}

/* d, x, scales[12], q[128] */
WEIGHT(iq4_k)
{
    return product(half_at(block), six_bit_scale(block + 4, j),
                   ggml_iq4_values[plane(block + 16, 4, 16, j)] + 4 * flag(block + 2, j / 16));
}

/* d, x, scales[12], q[160] */
WEIGHT(iq5_k)
{
    return product(half_at(block), six_bit_scale(block + 4, j), five_bits(block + 16, j) + 2 * flag(block + 2, j / 16));
}

/* d, x, signed scales[16], q[128], high[64] */
WEIGHT(iq6_k)
{
    const float q = (float)(plane(block + 20, 4, 32, j) + 16 * plane(block + 148, 2, 32, j));
    return half_at(block) * (float)(int8_t)block[4 + j / 16] * (IK_6BIT_VALUE(q) + (float)flag(block + 2, j / 16));
}

/* scales[8], each with its flag as the lowest bit, q[128] */
WEIGHT(iq4_ks)
{
    return product(D, (block[j / 32] & 254) - 127,
                   ggml_iq4_values[plane(block + 8, 4, 16, j)] + 4 * (block[j / 32] & 1));
}

/* x, with the scales' fifth bits in its upper half, scales[4], q[64] */
WEIGHT(iq2_ks)
{
    return product(D, plane(block + 2, 4, 1, j / 32) + 16 * flag(block + 1, j / 32) - 16,
                   ik_2bit_values[plane(block + 6, 2, 32, j)] + 5 * flag(block, j / 32));
}

/* 64 words of 16 bits. Their lowest bits are the scales of IQ4_KS, and the Gray code of the rest is its q. */
WEIGHT(iq4_kss)
{
    const uint8_t *words = block + (size_t)j / 32 * 16;
    const int word = LOAD(uint16_t, words + (j % 16 & ~1U)) & 0xfffe;
    int scale = 0;
    for (size_t k = 0; k < 8; k++)
        scale |= (words[2 * k] & 1) << k;
    const int q = (word ^ word >> 1) >> (j % 2 * 8 + j / 16 % 2 * 4) & 15;
    return product(D, (scale & 254) - 127, ggml_iq4_values[q] + 4 * (scale & 1));
}

/* scales[8] as in IQ4_KS, q[160] */
WEIGHT(iq5_ks)
{
    return product(D, (block[j / 32] & 254) - 127, five_bits(block + 8, j) + 2 * (block[j / 32] & 1));
}

/* x, with the scales' fifth bits in its lower half, scales[4], q[96] */
WEIGHT(iq3_ks)
{
    return product(D, plane(block + 2, 4, 4, j / 32) + 16 * flag(block, j / 32) - 16,
                   three_bits(block + 6, j) + 4 * flag(block + 1, j / 32));
}

/* the scales' high bits[2], scales[4], q[64], high[16]. A code stands for two neighbours. */
WEIGHT(iq2_kl)
{
    const unsigned pair = ik_pairs[plane(block + 6, 4, 16, j / 2) + 16 * plane(block + 70, 1, 16, j / 2)];
    return product(D, plane(block + 2, 4, 4, j / 32) + 16 * plane(block, 2, 1, j / 32) - 32,
                   ik_3bit_values[j % 2 ? pair % 8 : pair / 8]);
}

/* Returns value k of the sequence that an index seeds. */
ALWAYS_INLINE int trellis_value(int index, unsigned k)
{
    uint32_t x = (uint32_t)index + 4096;
    for (unsigned i = 0; i <= k; i++)
        x *= IK_TRELLIS_MULTIPLIER;
    return (int)((x & 63) + (x >> 8 & 63) + (x >> 16 & 63) + (x >> 24 & 63)) - 126;
}

/* scales[8], each with four top bits of indices, low[32], high[16] */
WEIGHT(iq1_kt)
{
    const int index =
        block[8 + j / 8] + 256 * plane(block + 40, 4, 16, j / 8) + 4096 * bit_field(block[j / 32], 4 + j / 8 % 4, 1);
    return product(D, ggml_iq4_values[block[j / 32] & 15], trellis_value(index, j % 8));
}

/* scales[4], 32 indices of 16 bits */
WEIGHT(iq2_kt)
{
    return product(D, ggml_iq4_values[plane(block, 4, 4, j / 32)],
                   trellis_value(LOAD(uint16_t, block + 4 + (size_t)j / 8 * 2), j % 8));
}

/* scales[4], 32 indices of 16 bits, signs[32] */
WEIGHT(iq3_kt)
{
    const int index = LOAD(uint16_t, block + 4 + (size_t)j / 8 * 2);
    const float magnitude = product(D, plane(block, 4, 4, j / 32), abs(trellis_value(index, j % 8)));
    return plane(block + 68, 1, 32, j) ? -magnitude : magnitude;
}

/* 8 words of | 3 bits of each of 8 indices | scale (7) | the top bit of all 8 |, low[64], high[32] */
WEIGHT(iq4_kt)
{
    const uint32_t word = LOAD(uint32_t, block + (size_t)j / 32 * 4);
    const int index = block[32 + j / 4] + 256 * plane(block + 96, 4, 32, j / 4) +
                      4096 * (int)(word >> (8 + 3 * (j / 4 % 8)) & 7) + 32768 * (int)(word & 1);
    return product(D, (int)(word >> 1 & 127) - 64, trellis_value(index, j % 4));
}

#define DEQUANTIZE(name, id, prefix, weights, bytes)                                                                   \
    static void dequantize_##name(float scale, const uint8_t *blocks, size_t count, FloatFormat output, void *out)     \
    {                                                                                                                  \
        for (size_t i = 0; i < count * (weights); i++) {                                                               \
            const float value = name(scale, blocks + i / (weights) * (bytes), i % (weights));                          \
            float_kernels_scalar.narrow(output, &value, 1, (uint8_t *)out + i * float_bytes(output));                  \
        }                                                                                                              \
    }
IK_TYPES(DEQUANTIZE)

const IkKernels ik_kernels_scalar = {.dequantize = {IK_TYPES(IK_KERNEL_ROW)}};
