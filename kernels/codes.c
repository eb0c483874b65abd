#include "kernels/codes.h"

#include "kernels/numbers.h"

const float e2m1_table[16] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6, -0.0F, -0.5F, -1, -1.5F, -2, -3, -4, -6};
const float int4_table[16] = {0, 1, 2, 3, 4, 5, 6, 7, -8, -7, -6, -5, -4, -3, -2, -1};

/* B0[7:6] is two bits of the first byte. A code's higher part is written first.
 *
 *     3 bits   B0[2:0] to B2[2:0];  B0[5:3] to B2[5:3];  B2[6] B0[7:6];  B2[7] B1[7:6]
 *     5 bits   B0[4:0] to B4[4:0];  B3[6:5] B0[7:5];  B4[6:5] B1[7:5];  B3[7] B4[7] B2[7:5]
 *     6 bits   B0[5:0] to B2[5:0];  B0[7:6] B1[7:6] B2[7:6];  then the same of B3 to B5
 *     7 bits   B0[6:0] to B6[6:0];  B0[7] B1[7] ... B6[7] */
// clang-format off
const BitMove unit_moves[8][UNIT_MOVES] = {
    [3] = {{0x070707, 0}, {0x383838, 21}, {0xc0c0, 42}, {0x400000, 28}, {0x800000, 35}},
    [5] = {{0x1f1f1f1f1f, 0}, {0xe0e0e0, 35}, {0x6060000000, 14}, {0x80000000, 29}, {0x8000000000, 20}},
    [6] = {{0x3f3f3f, 0}, {0xc0, 22}, {0xc000, 12}, {0xc00000, 2},
           {0x3f3f3f000000, 8}, {0xc0000000, 30}, {0xc000000000, 20}, {0xc00000000000, 10}},
    [7] = {{0x7f7f7f7f7f7f7f, 0}, {0x80, 55}, {0x8000, 46}, {0x800000, 37},
           {0x80000000, 28}, {0x8000000000, 19}, {0x800000000000, 10}, {0x80000000000000, 1}},
};
// clang-format on

static void unpack_units(const uint8_t *packed, unsigned bits, size_t count, uint8_t *codes)
{
    for (size_t i = 0; i < count; i += 8, packed += bits) {
        uint64_t eight = 0;
        for (const BitMove *move = unit_moves[bits]; move < unit_moves[bits] + UNIT_MOVES; move++)
            eight |= (LOAD(uint64_t, packed) & move->mask) << move->shift;
        memcpy(codes + i, &eight, count - i < 8 ? count - i : 8);
    }
}

static void unpack(const uint8_t *packed, unsigned bits, Packing packing, size_t count, uint8_t *codes)
{
    if (packing_has_units(bits, packing)) {
        unpack_units(packed, bits, count, codes);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        const uint64_t position = code_position(bits, packing, i);
        codes[i] = (uint8_t)(LOAD(uint16_t, packed + position / 8) >> position % 8 & ((1U << bits) - 1));
    }
}

static float code_value(const Scaling *scaling, const uint8_t *codes, size_t i)
{
    const uint8_t code = codes[i];
    switch (scaling->kind) {
    case CODE_UNSIGNED:
        return code;
    case CODE_SIGNED_BYTE:
        return (int8_t)code;
    case CODE_TABLE:
    case CODE_LONG_TABLE:
        return scaling->table[code];
    case CODE_FLOAT:
        return LOAD(float, codes + i * sizeof(float));
    default:
        return fp8_to_float(FP8_E4M3, code);
    }
}

static float scale_one(const Scaling *scaling, const uint8_t *codes, size_t i)
{
    const size_t group = i / scaling->group;
    const float x = code_value(scaling, codes, i);
    const float factor = scaling->scales[group];
    if (scaling->formula == FORMULA_SCALE)
        return x * factor;
    if (scaling->formula == FORMULA_BIAS)
        return x * factor + scaling->shifts[group];
    if (scaling->formula == FORMULA_ZERO)
        return (x - scaling->shifts[group]) * factor;
    return x / factor;
}

static void scale(const Scaling *scaling, const uint8_t *codes, size_t count, float *out)
{
    for (size_t i = 0; i < count; i++)
        out[i] = scale_one(scaling, codes, i);
}

static void scale_to(const Scaling *scaling, const uint8_t *codes, size_t count, FloatFormat output, void *out)
{
    for (size_t i = 0; i < count; i++) {
        const float value = scale_one(scaling, codes, i);
        float_kernels_scalar.narrow(output, &value, 1, (uint8_t *)out + i * float_bytes(output));
    }
}

static void extract(const uint8_t *items, size_t item_bytes, unsigned shift, unsigned bits, size_t count,
                    uint8_t *codes)
{
    for (size_t i = 0; i < count; i++)
        codes[i] = (uint8_t)(LOAD(uint32_t, items + i * item_bytes) >> shift & ((1U << bits) - 1));
}

static void add_high_bits(const uint8_t *high, unsigned shift, size_t count, uint8_t *codes)
{
    for (size_t i = 0; i < count; i++)
        codes[i] |= high[i] << shift;
}

const CodeKernels code_kernels_scalar = {
    .unpack = unpack,
    .scale = scale,
    .scale_to = scale_to,
    .extract = extract,
    .add_high_bits = add_high_bits,
};
