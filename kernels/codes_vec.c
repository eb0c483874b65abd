#include "kernels/codes.h"
#include "kernels/formula_vec.h"

/* Each 64-bit lane makes eight codes. */
static void unpack_units(const uint8_t *packed, size_t bits, size_t count, uint8_t *codes)
{
    U64x4 masks[UNIT_MOVES];
    U64x4 shifts[UNIT_MOVES];
    for (size_t m = 0; m < UNIT_MOVES; m++) {
        masks[m] = (U64x4){0} + unit_moves[bits][m].mask;
        shifts[m] = (U64x4){0} + unit_moves[bits][m].shift;
    }
    size_t i = 0;
    for (; i + 32 <= count; i += 32, packed += 4 * bits) {
        const U64x4 units = {LOAD(uint64_t, packed), LOAD(uint64_t, packed + bits), LOAD(uint64_t, packed + 2 * bits),
                             LOAD(uint64_t, packed + 3 * bits)};
        U64x4 unpacked = {0};
#pragma GCC unroll 8
        for (size_t m = 0; m < UNIT_MOVES; m++)
            unpacked |= (units & masks[m]) << shifts[m];
        VEC_STORE(codes + i, unpacked);
    }
    code_kernels_scalar.unpack(packed, (unsigned)bits, PACK_UNITS, count - i, codes + i);
}

/* Each step moves the two bytes around a code into a 16-bit lane, and multiplies the code up to its top byte. */
static void unpack(const uint8_t *packed, unsigned bits, Packing packing, size_t count, uint8_t *codes)
{
    if (packing == PACK_QUARTERS) {
        code_kernels_scalar.unpack(packed, bits, packing, count, codes);
        return;
    }
    if (packing_has_units(bits, packing)) {
        unpack_units(packed, bits, count, codes);
        return;
    }
    const unsigned step = packing == PACK_WHOLE_WORDS && bits > 1 ? 16 - 16 % (32 / bits) : 16;
    const size_t step_bytes = code_position(bits, packing, step) / 8;
    U16x16 pairs = {0};
    U16x16 multipliers = {0};
    for (unsigned lane = 0; lane < step; lane++) {
        const uint64_t position = code_position(bits, packing, lane);
        const uint64_t byte = position / 8;
        pairs[lane] = (uint16_t)(byte | (byte + 1) % 16 << 8);
        multipliers[lane] = (uint16_t)(256 >> position % 8);
    }
    const uint8_t mask = (uint8_t)((1U << bits) - 1);
    for (size_t i = 0; i < count; i += step, packed += step_bytes) {
        const U16x16 lanes = (U16x16)vec_lookup_bytes(LOAD(U8x16, packed), (U8x32)pairs);
        const U8x16 unpacked = vec_narrow_u16(lanes * multipliers >> 8) & mask;
        if (__builtin_expect(i + 16 <= count, true)) {
            VEC_STORE(codes + i, unpacked);
        } else {
            uint8_t tail[16];
            VEC_STORE(tail, unpacked);
            for (size_t lane = 0; i + lane < count; lane++)
                codes[i + lane] = tail[lane];
        }
    }
}

typedef struct {
    CodeKind kind;
    Formula formula;
    WideFloats table[VECTORS_IN_16];
    const float *long_table;
} CodeFormat;

ALWAYS_INLINE WideFloats load_numbers(const CodeFormat *format, const uint8_t *codes)
{
    switch (format->kind) {
    case CODE_SIGNED_BYTE:
        return wide_to_float(wide_load_i8(codes));
    case CODE_TABLE:
        return wide_lookup(format->table, wide_load_u8(codes));
    case CODE_E4M3:
        return wide_load_fp8(FP8_E4M3, codes);
    case CODE_FLOAT:
        return LOAD(WideFloats, codes);
    case CODE_LONG_TABLE:
        return wide_gather(format->long_table, codes);
    default:
        return wide_to_float(wide_load_u8(codes));
    }
}

ALWAYS_INLINE WideFloats scale_vector(const CodeFormat *format, const uint8_t *codes, size_t first, WideFloats scale,
                                      WideFloats shift)
{
    const WideFloats x = load_numbers(format, codes + first * code_bytes(format->kind));
    return apply_formula(format->formula, x, scale, shift);
}

/* Returns how many codes it has scaled, since it stops before a store would pass `count`. */
ALWAYS_INLINE size_t scale_as(CodeKind kind, Formula formula, FloatFormat output, const Scaling *scaling,
                              const uint8_t *codes, size_t count, void *out)
{
    CodeFormat format = {.kind = kind, .formula = formula, .long_table = scaling->table};
    if (kind == CODE_TABLE)
        memcpy(format.table, scaling->table, sizeof format.table);
    const size_t group = scaling->group;
    const float *scales = scaling->scales;
    const float *shifts = formula_has_shifts(formula) ? scaling->shifts : scales;

    size_t i = 0;
    if (group == 1) {
        for (; i + WIDE_LANES <= count; i += WIDE_LANES) {
            const WideFloats scale = LOAD(WideFloats, scales + i);
            const WideFloats shift = LOAD(WideFloats, shifts + i);
            wide_store_as(output, out, i, scale_vector(&format, codes, i, scale, shift));
        }
        return i;
    }
    for (; group % 16 == 0 && i + group <= count; scales++, shifts++) {
        const WideFloats scale = wide_splat(*scales);
        const WideFloats shift = wide_splat(*shifts);
        for (const size_t end = i + group; i < end; i += 16) {
#pragma GCC unroll 2
            for (size_t v = 0; v < VECTORS_IN_16; v++) {
                const size_t first = i + v * WIDE_LANES;
                wide_store_as(output, out, first, scale_vector(&format, codes, first, scale, shift));
            }
        }
    }
    /* A store may run into the next groups, which then overwrite it. */
    for (; i < count; scales++, shifts++) {
        const WideFloats scale = wide_splat(*scales);
        const WideFloats shift = wide_splat(*shifts);
        const size_t end = i + group;
        for (; i < end; i += WIDE_LANES) {
            if (i + WIDE_LANES > count)
                return i;
            wide_store_as(output, out, i, scale_vector(&format, codes, i, scale, shift));
        }
        i = end;
    }
    return count;
}

static void scale_to(const Scaling *scaling, const uint8_t *codes, size_t count, FloatFormat output, void *out)
{
    const unsigned wanted = (scaling->kind * FORMULAS + scaling->formula) * FLOAT_OUTPUTS + output;
    size_t done = 0;
    /* Unrolling gives each kind, formula and output its own loop. */
#pragma GCC unroll 72
    for (unsigned constant = 0; constant < CODE_KINDS * FORMULAS * FLOAT_OUTPUTS; constant++) {
        if (wanted == constant)
            done = scale_as(constant / FLOAT_OUTPUTS / FORMULAS, constant / FLOAT_OUTPUTS % FORMULAS,
                            constant % FLOAT_OUTPUTS, scaling, codes, count, out);
    }
    for (; done < count; done++) {
        Scaling one = *scaling;
        one.scales += done / one.group;
        if (one.shifts)
            one.shifts += done / one.group;
        code_kernels_scalar.scale_to(&one, codes + done * code_bytes(one.kind), 1, output,
                                     (uint8_t *)out + done * float_bytes(output));
    }
}

static void scale(const Scaling *scaling, const uint8_t *codes, size_t count, float *out)
{
    scale_to(scaling, codes, count, FLOAT_F32, out);
}

static void extract(const uint8_t *items, size_t item_bytes, unsigned shift, unsigned bits, size_t count,
                    uint8_t *codes)
{
    const uint8_t mask = (uint8_t)((1U << bits) - 1);
    size_t i = 0;
    for (; item_bytes == 1 && i + 32 <= count; i += 32)
        VEC_STORE(codes + i, (U8x32)(LOAD(U16x16, items + i) >> shift) & mask);
    for (; item_bytes == 2 && i + 16 <= count; i += 16)
        VEC_STORE(codes + i, vec_narrow_u16(LOAD(U16x16, items + 2 * i) >> shift & mask));
    for (; item_bytes == 4 && i + 16 <= count; i += 16) {
        U8x16 low;
        U8x16 high;
        vec_split_bytes(vec_narrow_u32(LOAD(U32x8, items + 4 * i) >> shift & mask),
                        vec_narrow_u32(LOAD(U32x8, items + 4 * i + 32) >> shift & mask), &low, &high);
        VEC_STORE(codes + i, low);
    }
    code_kernels_scalar.extract(items + i * item_bytes, item_bytes, shift, bits, count - i, codes + i);
}

static void add_high_bits(const uint8_t *high, unsigned shift, size_t count, uint8_t *codes)
{
    size_t i = 0;
    for (; i + 32 <= count; i += 32)
        VEC_STORE(codes + i, LOAD(U16x16, codes + i) | LOAD(U16x16, high + i) << shift);
    code_kernels_scalar.add_high_bits(high + i, shift, count - i, codes + i);
}

const CodeKernels SIMD_VECTOR(code_kernels) = {
    .unpack = unpack,
    .scale = scale,
    .scale_to = scale_to,
    .extract = extract,
    .add_high_bits = add_high_bits,
};
