/* A code has 16 values, so one byte shuffle looks up a byte of each of 32 results. Zipping those bytes together stays
 * within each half of a vector, so the codes are first put in the order that this undoes. */
#include "kernels/nibbles.h"
#include "kernels/vec.h"

/* A byte for each code. `order` has the index of each packed byte, in a lane of 16 bits. */
ALWAYS_INLINE U8x32 load_codes(const uint8_t *packed, U16x16 order, bool is_high_first)
{
    const U16x16 pairs = (U16x16)vec_lookup_bytes(LOAD(U8x16, packed), (U8x32)(order | 0x8000));
    return (U8x32)(is_high_first ? pairs >> 4 | pairs << 8 : pairs | pairs << 4) & 15;
}

ALWAYS_INLINE F32x8 apply(Formula formula, F32x8 x, const Scaling *scaling, size_t group)
{
    const F32x8 factor = vec_splat(scaling->scales[group]);
    if (!formula_has_shifts(formula))
        return formula == FORMULA_SCALE ? x * factor : x / factor;
    const F32x8 shift = vec_splat(scaling->shifts[group]);
    return formula == FORMULA_BIAS ? x * factor + shift : (x - shift) * factor;
}

/* Rounds the 16 results of each group once, and looks them up. */
ALWAYS_INLINE void look_up_results(Formula formula, FloatFormat output, bool is_high_first, const Scaling *scaling,
                                   const float *table, const uint8_t *packed, size_t count, uint16_t *out)
{
    const U16x16 order = {0, 1, 2, 3, 8, 9, 10, 11, 4, 5, 6, 7, 12, 13, 14, 15};
    const F32x8 values[2] = {LOAD(F32x8, table), LOAD(F32x8, table + 8)};
    for (size_t i = 0, group = 0; i < count; group++) {
        U8x16 low, high;
        const F32x8 first = apply(formula, values[0], scaling, group),
                    second = apply(formula, values[1], scaling, group);
        vec_split_bytes(output == FLOAT_F16 ? vec_to_halves(first) : vec_to_bfloats(first),
                        output == FLOAT_F16 ? vec_to_halves(second) : vec_to_bfloats(second), &low, &high);
        for (const size_t end = i + scaling->group < count ? i + scaling->group : count; i < end; i += NIBBLE_STEP) {
            const U8x32 codes = load_codes(packed + i / 2, order, is_high_first);
            U8x32 results[2];
            vec_zip_u8(vec_lookup_bytes(low, codes), vec_lookup_bytes(high, codes), results);
            VEC_STORE(out + i, results[0]);
            VEC_STORE(out + i + 16, results[1]);
        }
    }
}

/* Looks up what the codes stand for, and scales each. */
ALWAYS_INLINE void look_up_values(Formula formula, FloatFormat output, bool is_high_first, const Scaling *scaling,
                                  const float *table, const uint8_t *packed, size_t count, void *out)
{
    const U16x16 order = {0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15};
    U8x16 planes[4];
    for (size_t i = 0; i < sizeof planes; i++)
        planes[i % 4][i / 4] = ((const uint8_t *)table)[i];
    for (size_t i = 0, group = 0, left = scaling->group; i < count; i += NIBBLE_STEP) {
        const U8x32 codes = load_codes(packed + i / 2, order, is_high_first);
        U8x32 low[2], high[2];
        U16x16 values[4];
        vec_zip_u8(vec_lookup_bytes(planes[0], codes), vec_lookup_bytes(planes[1], codes), low);
        vec_zip_u8(vec_lookup_bytes(planes[2], codes), vec_lookup_bytes(planes[3], codes), high);
        vec_zip_u16((U16x16)low[0], (U16x16)high[0], values);
        vec_zip_u16((U16x16)low[1], (U16x16)high[1], values + 2);
        const bool is_one_group = left >= NIBBLE_STEP;
#pragma GCC unroll 4
        for (size_t j = 0; is_one_group && j < 4; j++)
            vec_store_as(output, out, i + 8 * j, apply(formula, (F32x8)values[j], scaling, group));
#pragma GCC unroll 4
        for (size_t j = 0; !is_one_group && j < 4; j++, left -= 8) {
            group += !left;
            left = left ? left : scaling->group;
            vec_store_as(output, out, i + 8 * j, apply(formula, (F32x8)values[j], scaling, group));
        }
        left -= is_one_group ? NIBBLE_STEP : 0;
        group += !left;
        left = left ? left : scaling->group;
    }
}

static void scale_to(const Scaling *scaling, const uint8_t *packed, Packing packing, size_t count, FloatFormat output,
                     void *out)
{
    static const float integers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const Scaling copy = *scaling; /* which no store can alias */
    const float *table = copy.kind == CODE_TABLE ? copy.table : integers;
    const unsigned wanted = ((packing == PACK_HIGH_FIRST) * FORMULAS + copy.formula) * FLOAT_OUTPUTS + output;
    /* Unrolled, so that each order, formula and output gets its own loop. */
#pragma GCC unroll 24
    for (unsigned constant = 0; constant < 2 * FORMULAS * FLOAT_OUTPUTS; constant++) {
        const Formula formula = constant / FLOAT_OUTPUTS % FORMULAS;
        const FloatFormat format = constant % FLOAT_OUTPUTS;
        const bool is_high_first = constant / FLOAT_OUTPUTS / FORMULAS;
        if (wanted == constant && format != FLOAT_F32 && copy.group % NIBBLE_STEP == 0)
            look_up_results(formula, format, is_high_first, &copy, table, packed, count, out);
        else if (wanted == constant)
            look_up_values(formula, format, is_high_first, &copy, table, packed, count, out);
    }
}

const NibbleKernels SIMD_VECTOR(nibble_kernels) = {scale_to};
