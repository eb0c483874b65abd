/* A code has 16 values, so one byte shuffle looks up a byte of each of 32 results. */
#include "kernels/nibbles.h"
#include "kernels/vec.h"

typedef struct {
    U8x32 bytes, low, high; /* the index of each code's byte, and a mask for its nibble */
} Picks;

ALWAYS_INLINE Picks picks_of(const uint8_t nibbles[NIBBLE_STEP])
{
    const U8x32 places = LOAD(U8x32, nibbles), high = (U8x32)((places & 1) == 1) & 15;
    return (Picks){(U8x32)((U16x16)places >> 1) & 15, high ^ 15, high};
}

/* A byte for each code. */
ALWAYS_INLINE U8x32 load_codes(const uint8_t *packed, const Picks *picks)
{
    const U8x32 bytes = vec_lookup_bytes(LOAD(U8x16, packed), picks->bytes);
    return (bytes & picks->low) | ((U8x32)((U16x16)bytes >> 4) & picks->high);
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
ALWAYS_INLINE void look_up_results(Formula formula, FloatFormat output, const NibbleOrder *order,
                                   const Scaling *scaling, const float *table, const uint8_t *packed, size_t count,
                                   uint16_t *out)
{
    const Picks picks = picks_of(order->for_halves);
    const F32x8 values[2] = {LOAD(F32x8, table), LOAD(F32x8, table + 8)};
    for (size_t i = 0, group = 0; i < count; group++) {
        U8x16 low, high;
        const F32x8 first = apply(formula, values[0], scaling, group),
                    second = apply(formula, values[1], scaling, group);
        vec_split_bytes(output == FLOAT_F16 ? vec_to_halves(first) : vec_to_bfloats(first),
                        output == FLOAT_F16 ? vec_to_halves(second) : vec_to_bfloats(second), &low, &high);
        for (const size_t end = i + scaling->group < count ? i + scaling->group : count; i < end; i += NIBBLE_STEP) {
            const U8x32 codes = load_codes(packed + i / 2, &picks);
            U8x32 results[2];
            vec_zip_u8(vec_lookup_bytes(low, codes), vec_lookup_bytes(high, codes), results);
            VEC_STORE(out + i, results[0]);
            VEC_STORE(out + i + 16, results[1]);
        }
    }
}

/* Looks up what the codes stand for, and scales each. */
ALWAYS_INLINE void look_up_values(Formula formula, FloatFormat output, const NibbleOrder *order, const Scaling *scaling,
                                  const float *table, const uint8_t *packed, size_t count, void *out)
{
    const Picks picks = picks_of(order->for_floats);
    U8x16 planes[4];
    for (size_t i = 0; i < sizeof planes; i++)
        planes[i % 4][i / 4] = ((const uint8_t *)table)[i];
    for (size_t i = 0, group = 0, left = scaling->group; i < count; i += NIBBLE_STEP) {
        const U8x32 codes = load_codes(packed + i / 2, &picks);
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

static void scale_to(const Scaling *scaling, const uint8_t *packed, const NibbleOrder *order, size_t count,
                     FloatFormat output, void *out)
{
    static const float integers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const Scaling copy = *scaling; /* which no store can alias */
    const float *table = copy.kind == CODE_TABLE ? copy.table : integers;
    const unsigned wanted = copy.formula * FLOAT_OUTPUTS + output;
    /* Unrolled, so that each formula and output gets its own loop. */
#pragma GCC unroll 12
    for (unsigned constant = 0; constant < FORMULAS * FLOAT_OUTPUTS; constant++) {
        const Formula formula = constant / FLOAT_OUTPUTS;
        const FloatFormat format = constant % FLOAT_OUTPUTS;
        if (wanted == constant && format != FLOAT_F32 && copy.group % NIBBLE_STEP == 0)
            look_up_results(formula, format, order, &copy, table, packed, count, out);
        else if (wanted == constant)
            look_up_values(formula, format, order, &copy, table, packed, count, out);
    }
}

const NibbleKernels SIMD_VECTOR(nibble_kernels) = {scale_to};
