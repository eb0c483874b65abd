#include "kernels/codes.h"

#include "kernels/numbers.h"

const float e2m1_table[16] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6, -0.0F, -0.5F, -1, -1.5F, -2, -3, -4, -6};
const float int4_table[16] = {0, 1, 2, 3, 4, 5, 6, 7, -8, -7, -6, -5, -4, -3, -2, -1};

static void unpack(const uint8_t *packed, unsigned bits, Packing packing, size_t count, uint8_t *codes)
{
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
    const float x = code_value(scaling, codes, i), factor = scaling->scales[group];
    if (!formula_has_shifts(scaling->formula))
        return scaling->formula == FORMULA_SCALE ? x * factor : x / factor;
    return scaling->formula == FORMULA_BIAS ? x * factor + scaling->shifts[group]
                                            : (x - scaling->shifts[group]) * factor;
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

const CodeKernels code_kernels_scalar = {unpack, scale, scale_to, extract};
