/* Each function gives weight j of a block. In the layouts above them, d and m are half floats and name[n] is n bytes.
 * Every product is exact, except in Q8_K and where MXFP4 overflows, so a weight is rounded at most once. The order of
 * the factors still decides the sign of a zero, and is ggml's. */
#include "kernels/ggml.h"

#include "kernels/ggml_tables.h"

ALWAYS_INLINE float half_at(const uint8_t *bytes)
{
    return half_to_float(LOAD(uint16_t, bytes));
}

/* Returns field j of a plane in which each run of `width` bytes holds `width` fields in its lowest bits, then the next
 * `width` in the bits above, and so on. A width of 1 is a plain bit stream. */
ALWAYS_INLINE int plane(const uint8_t *bytes, unsigned bits, unsigned width, unsigned j)
{
    const unsigned per_byte = 8 / bits;
    return bit_field(bytes[j / (width * per_byte) * width + j % width], j / width % per_byte * bits, bits);
}

/* d, q[16]: (q - 8) * d */
ALWAYS_INLINE float q4_0(const uint8_t *block, unsigned j)
{
    return (float)(plane(block + 2, 4, 16, j) - 8) * half_at(block);
}

/* d, m, q[16]: q * d + m */
ALWAYS_INLINE float q4_1(const uint8_t *block, unsigned j)
{
    return (float)plane(block + 4, 4, 16, j) * half_at(block) + half_at(block + 2);
}

/* high[4], low[16] */
ALWAYS_INLINE int five_bits(const uint8_t *bytes, unsigned j)
{
    return 16 * plane(bytes, 1, 1, j) + plane(bytes + 4, 4, 16, j);
}

/* d, q[20]: (q - 16) * d */
ALWAYS_INLINE float q5_0(const uint8_t *block, unsigned j)
{
    return (float)(five_bits(block + 2, j) - 16) * half_at(block);
}

/* d, m, q[20]: q * d + m */
ALWAYS_INLINE float q5_1(const uint8_t *block, unsigned j)
{
    return (float)five_bits(block + 4, j) * half_at(block) + half_at(block + 2);
}

/* d, signed q[32]: q * d */
ALWAYS_INLINE float q8_0(const uint8_t *block, unsigned j)
{
    return (float)(int8_t)block[2 + j] * half_at(block);
}

/* d, unused[2], signed q[32]: q * d */
ALWAYS_INLINE float q8_1(const uint8_t *block, unsigned j)
{
    return (float)(int8_t)block[4 + j] * half_at(block);
}

/* d, q[16]: d for a set bit, else -d */
ALWAYS_INLINE float q1_0(const uint8_t *block, unsigned j)
{
    return (float)(2 * plane(block + 2, 1, 1, j) - 1) * half_at(block);
}

/* d, q[16]: (q - 1) * d */
ALWAYS_INLINE float q2_0(const uint8_t *block, unsigned j)
{
    return (float)(plane(block + 2, 2, 1, j) - 1) * half_at(block);
}

/* d, q[32]: (q - 1) * d */
ALWAYS_INLINE float pq2_0(const uint8_t *block, unsigned j)
{
    return q2_0(block, j);
}

/* e[1], q[16]: fp4(q) * 2^(e - 127) */
ALWAYS_INLINE float mxfp4(const uint8_t *block, unsigned j)
{
    return (float)ggml_fp4_values[plane(block + 1, 4, 16, j)] * ggml_mxfp4_scale(block[0]);
}

/* e[1], q[16]: as mxfp4, but byte i has the weights 2i and 2i + 1, and not i and i + 16. */
ALWAYS_INLINE float mxfp4_paired(const uint8_t *block, unsigned j)
{
    return (float)ggml_fp4_values[plane(block + 1, 4, 1, j)] * ggml_mxfp4_scale(block[0]);
}

/* s[4], q[32]: fp4(q) * s, with an s for each 16. It is E4M3 less the sign, except that 0x7f is 0 and 0xff is 480. */
ALWAYS_INLINE float nvfp4(const uint8_t *block, unsigned j)
{
    const uint8_t byte = block[j / 16];
    const float scale = byte == 0x7f ? 0 : fp8_to_float(GGML_NVFP4_SCALE, byte & 127);
    return (float)ggml_fp4_values[plane(block + 4, 4, 8, j)] * (scale / 2);
}

/* so[16], q[64], d, m: d * s * q - m * o, with a nibble each of s and o for each 16 */
ALWAYS_INLINE float q2_k(const uint8_t *block, unsigned j)
{
    const int s = block[j / 16] & 15;
    const int o = block[j / 16] >> 4;
    return half_at(block + 80) * (float)s * (float)plane(block + 16, 2, 32, j) - half_at(block + 82) * (float)o;
}

/* q high[32], q low[64], s low[8], s high[4], d: d * (s - 32) * (q - 4), with an s for each 16 */
ALWAYS_INLINE float q3_k(const uint8_t *block, unsigned j)
{
    const int s = plane(block + 96, 4, 8, j / 16) + 16 * plane(block + 104, 2, 4, j / 16);
    const int q = 4 * plane(block, 1, 32, j) + plane(block + 32, 2, 32, j);
    return half_at(block + 108) * (float)(s - 32) * (float)(q - 4);
}

/* d, m, so[12]: d * s * q - m * o, with six bits each of s and o for each 32. For i below 4:
 *
 *     so[i]      top 2 bits of s[i + 4], s[i]
 *     so[i + 4]  top 2 bits of o[i + 4], o[i]
 *     so[i + 8]  low 4 bits of o[i + 4], low 4 bits of s[i + 4] */
ALWAYS_INLINE float scale_and_offset(const uint8_t *block, unsigned j, int q)
{
    const uint8_t *so = block + 4 + j / 32 % 4;
    const int s = j < 128 ? so[0] & 63 : so[0] >> 6 << 4 | (so[8] & 15);
    const int o = j < 128 ? so[4] & 63 : so[4] >> 6 << 4 | so[8] >> 4;
    return half_at(block) * (float)s * (float)q - half_at(block + 2) * (float)o;
}

/* d, m, so[12], q[128] */
ALWAYS_INLINE float q4_k(const uint8_t *block, unsigned j)
{
    return scale_and_offset(block, j, plane(block + 16, 4, 32, j));
}

/* d, m, so[12], q high[32], q low[128] */
ALWAYS_INLINE float q5_k(const uint8_t *block, unsigned j)
{
    return scale_and_offset(block, j, 16 * plane(block + 16, 1, 32, j) + plane(block + 48, 4, 32, j));
}

/* q low[128], q high[64], signed s[16], d: d * s * (q - 32) */
ALWAYS_INLINE float q6_k(const uint8_t *block, unsigned j)
{
    const int q = plane(block, 4, 64, j) + 16 * plane(block + 128, 2, 32, j);
    return half_at(block + 208) * (float)(int8_t)block[192 + j / 16] * (float)(q - 32);
}

/* f32 scale, signed q[256], unused[32]: scale * q */
ALWAYS_INLINE float q8_k(const uint8_t *block, unsigned j)
{
    return LOAD(float, block) * (float)(int8_t)block[4 + j];
}

/* Returns digit j, less one, of three parts with `width`, width / 2 and width / 8 bytes. A byte is a fraction in base
 * 3, of five digits (four in the last part), and a part gives the first digit of each of its bytes, then the second. */
ALWAYS_INLINE int ternary_digit(const uint8_t *bytes, unsigned width, unsigned j)
{
    static const uint8_t powers[] = {1, 3, 9, 27, 81};
    const unsigned middle = width / 2;
    const unsigned last = width / 8;
    uint8_t fraction;
    if (j < 5 * width)
        fraction = bytes[j % width] * powers[j / width];
    else if (j < 5 * (width + middle))
        fraction = bytes[width + j % middle] * powers[(j - 5 * width) / middle];
    else
        fraction = bytes[width + middle + j % last] * powers[(j - 5 * (width + middle)) / last];
    return (fraction * 3 >> 8) - 1;
}

/* q[32], q[16], q[4], d: (q - 1) * d */
ALWAYS_INLINE float tq1_0(const uint8_t *block, unsigned j)
{
    return (float)ternary_digit(block, 32, j) * half_at(block + 52);
}

/* q[16], q[8], q[2], d: (q - 1) * d */
ALWAYS_INLINE float ptq1_0(const uint8_t *block, unsigned j)
{
    return (float)ternary_digit(block, 16, j) * half_at(block + 26);
}

/* q[64], d: (q - 1) * d */
ALWAYS_INLINE float tq2_0(const uint8_t *block, unsigned j)
{
    return (float)(plane(block, 2, 32, j) - 1) * half_at(block + 64);
}

/* d, q[16]: d * values[q] */
ALWAYS_INLINE float iq4_nl(const uint8_t *block, unsigned j)
{
    return half_at(block) * (float)ggml_iq4_values[plane(block + 2, 4, 16, j)];
}

/* d, s high[2], s low[4], q[128]: d * (s - 32) * values[q], with an s for each 32 */
ALWAYS_INLINE float iq4_xs(const uint8_t *block, unsigned j)
{
    const int s = 16 * plane(block + 2, 2, 1, j / 32) + plane(block + 4, 4, 1, j / 32);
    return half_at(block) * (float)(s - 32) * (float)ggml_iq4_values[plane(block + 8, 4, 16, j)];
}

/* The other IQ types are d * (2 * s + 1) * x, where x comes from a grid entry that eight or four weights share. */
ALWAYS_INLINE float grid_weight(float d, int s, float x)
{
    return d * (float)(2 * s + 1) * x;
}

/* Eight signs are stored as seven: an even number of them is negative. */
ALWAYS_INLINE int with_parity(int signs)
{
    return signs | __builtin_parity((unsigned)signs) << 7;
}

ALWAYS_INLINE float signed_level(int level, int signs, unsigned j)
{
    return (float)(level * (1 - 2 * (signs >> j % 8 & 1)));
}

ALWAYS_INLINE float iq2_weight(const uint8_t *block, int s, uint16_t entry, int signs, unsigned j)
{
    return grid_weight(half_at(block), s, signed_level(ggml_iq2_levels[bit_field(entry, j % 8 * 2, 2)], signs, j) / 8);
}

/* d, then for each 32: index[4], and a word of 4 x 7 signs and 4 bits of s */
ALWAYS_INLINE float iq2_xxs(const uint8_t *block, unsigned j)
{
    const uint8_t *group = block + 2 + j / 32 * 8;
    const uint32_t word = LOAD(uint32_t, group + 4);
    const int signs = with_parity(bit_field(word, j / 8 % 4 * 7, 7));
    return iq2_weight(block, bit_field(word, 28, 4), ggml_iq2_xxs_grid[group[j / 8 % 4]], signs, j);
}

/* d, 32 x (9 bits of index, 7 signs), s[8] */
ALWAYS_INLINE float iq2_xs(const uint8_t *block, unsigned j)
{
    const uint16_t word = LOAD(uint16_t, block + 2 + j / 8 * 2);
    return iq2_weight(block, plane(block + 66, 4, 1, j / 16), ggml_iq2_xs_grid[word & 511], with_parity(word >> 9), j);
}

/* d, index low[32], signs[32], index high[8], s[8] */
ALWAYS_INLINE float iq2_s(const uint8_t *block, unsigned j)
{
    const int index = block[2 + j / 8] + 256 * plane(block + 66, 2, 1, j / 8);
    return iq2_weight(block, plane(block + 74, 4, 1, j / 16), ggml_iq2_s_grid[index], block[34 + j / 8], j);
}

/* d, index[64], then for each 32 a word of 4 x 7 signs and 4 bits of s */
ALWAYS_INLINE float iq3_xxs(const uint8_t *block, unsigned j)
{
    const uint32_t word = LOAD(uint32_t, block + 66 + j / 32 * 4);
    const int level = ggml_iq3_xxs_levels[bit_field(ggml_iq3_xxs_grid[block[2 + j / 4]], j % 4 * 3, 3)];
    const int signs = with_parity(bit_field(word, j / 8 % 4 * 7, 7));
    return grid_weight(half_at(block), bit_field(word, 28, 4), signed_level(level, signs, j) / 4);
}

/* d, index low[64], index high[8], signs[32], s[4] */
ALWAYS_INLINE float iq3_s(const uint8_t *block, unsigned j)
{
    const int index = block[2 + j / 4] + 256 * plane(block + 66, 1, 1, j / 4);
    const int level = ggml_iq3_s_levels[bit_field(ggml_iq3_s_grid[index], j % 4 * 3, 3)];
    return grid_weight(half_at(block), plane(block + 106, 4, 1, j / 32), signed_level(level, block[74 + j / 8], j));
}

/* IQ1 has no signs. Its levels move up by 1/8, or down. */
ALWAYS_INLINE float iq1_level(int index, bool is_down, unsigned j)
{
    return (float)ggml_iq1_levels[bit_field(ggml_iq1_grid[index], j % 8 * 2, 2)] + (is_down ? -0.125F : 0.125F);
}

/* d, index low[32], then for each 32: 4 x 3 bits of index high, 3 bits of s, and a bit for down */
ALWAYS_INLINE float iq1_s(const uint8_t *block, unsigned j)
{
    const uint16_t word = LOAD(uint16_t, block + 34 + j / 32 * 2);
    const int index = block[2 + j / 8] + 256 * bit_field(word, j / 8 % 4 * 3, 3);
    return grid_weight(half_at(block), bit_field(word, 12, 3), iq1_level(index, word >> 15, j));
}

/* index low[32], 32 x (3 bits of index high, a bit for down), then for each 64: 4 x 3 bits of s, 4 bits of d */
ALWAYS_INLINE float iq1_m(const uint8_t *block, unsigned j)
{
    const int high = plane(block + 32, 4, 1, j / 8);
    const int s = bit_field(LOAD(uint16_t, block + 48 + j / 64 * 2), j / 16 % 4 * 3, 3);
    return grid_weight(half_to_float(ggml_iq1_m_half(block + 48)), s,
                       iq1_level(block[j / 8] + 256 * (high & 7), high >> 3, j));
}

/* The inner loop is unrolled, so that what 16 weights share is worked out once. */
#define DEFINE_KERNEL(name, id, weights, bytes)                                                                        \
    static void dequantize_##name(const uint8_t *restrict blocks, size_t count, FloatFormat output,                    \
                                  void *restrict out)                                                                  \
    {                                                                                                                  \
        for (size_t block = 0; block < count; block++, blocks += (bytes)) {                                            \
            float values[weights];                                                                                     \
            float *next = values;                                                                                      \
            for (unsigned group = 0; group < (weights) / 16; group++) {                                                \
                _Pragma("GCC unroll 16") for (unsigned i = 0; i < 16; i++) *next++ = name(blocks, group << 4 | i);     \
            }                                                                                                          \
            float_kernels_scalar.narrow(output, values, weights,                                                       \
                                        (uint8_t *)out + block * (weights)*float_bytes(output));                       \
        }                                                                                                              \
    }
GGML_BLOCK_TYPES(DEFINE_KERNEL)

const GgmlKernels ggml_kernels_scalar = {.dequantize = {GGML_BLOCK_TYPES(GGML_KERNEL_ROW)}};

#define TYPE_ROW(name, id, weights, bytes) [id] = {#name, weights, bytes},
const GgmlBlockType ggml_block_types[GGML_TYPE_IDS] = {GGML_BLOCK_TYPES(TYPE_ROW)};
