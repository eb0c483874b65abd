/* A code has only 16 values, so results are looked up in a table that fits in registers. */
#include "kernels/formula_vec.h"
#include "kernels/nibbles.h"

ALWAYS_INLINE WideFloats scale_in_group(Formula formula, WideFloats x, const Scaling *scaling, size_t group)
{
    const float shift = formula_has_shifts(formula) ? scaling->shifts[group] : 0;
    return apply_formula(formula, x, wide_splat(scaling->scales[group]), wide_splat(shift));
}

/* Rounds the 16 results of each group once, and looks them up. */
ALWAYS_INLINE void look_up_results(Formula formula, FloatFormat output, const NibbleOrder *order,
                                   const Scaling *scaling, const float *values, const uint8_t *packed, size_t count,
                                   uint16_t *out)
{
    const HalfPicks picks = half_picks(LOAD(U8x32, order->places));
    WideFloats numbers[VECTORS_IN_16];
    memcpy(numbers, values, sizeof numbers);
    for (size_t i = 0, group = 0; i < count; group++) {
        WideFloats results[VECTORS_IN_16];
#pragma GCC unroll 2
        for (size_t v = 0; v < VECTORS_IN_16; v++)
            results[v] = scale_in_group(formula, numbers[v], scaling, group);
        const HalfTable table = half_table(output, results);
        const size_t end = i + scaling->group < count ? i + scaling->group : count;
        for (; i < end; i += NIBBLE_STEP)
            look_up_halves(&table, &picks, packed + i / 2, out + i);
    }
}

/* Looks up what the codes stand for, and scales each. */
ALWAYS_INLINE void look_up_values(Formula formula, FloatFormat output, const NibbleOrder *order, const Scaling *scaling,
                                  const float *values, const uint8_t *packed, size_t count, void *out)
{
    const FloatPicks picks = float_picks(LOAD(U8x32, order->places));
    const FloatTable table = float_table(values);
    size_t group = 0;
    size_t i = 0;
    for (; scaling->group % NIBBLE_STEP == 0 && i + scaling->group <= count; group++) {
        for (const size_t end = i + scaling->group; i < end; i += NIBBLE_STEP) {
            WideFloats numbers[VECTORS_IN_32];
            look_up_floats(&table, &picks, packed + i / 2, numbers);
#pragma GCC unroll 4
            for (size_t v = 0; v < VECTORS_IN_32; v++)
                wide_store_as(output, out, i + v * WIDE_LANES, scale_in_group(formula, numbers[v], scaling, group));
        }
    }
    /* Here a group may end in the middle of a step, or after the last. */
    for (size_t group_end = i + scaling->group; i < count; i += NIBBLE_STEP) {
        WideFloats numbers[VECTORS_IN_32];
        look_up_floats(&table, &picks, packed + i / 2, numbers);
#pragma GCC unroll 4
        for (size_t v = 0; v < VECTORS_IN_32; v++) {
            const size_t index = i + v * WIDE_LANES;
            if (v % VECTORS_IN_16 == 0 && index == group_end) {
                group++;
                group_end += scaling->group;
            }
            wide_store_as(output, out, index, scale_in_group(formula, numbers[v], scaling, group));
        }
    }
}

static void scale_to(const Scaling *scaling, const uint8_t *packed, const NibbleOrder *order, size_t count,
                     FloatFormat output, void *out)
{
    static const float integers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const Scaling copy = *scaling; /* No store can alias a local copy. */
    const float *table = copy.kind == CODE_TABLE ? copy.table : integers;
    const unsigned wanted = copy.formula * FLOAT_OUTPUTS + output;
    /* Unrolling gives each formula and output its own loop. */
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

const NibbleKernels SIMD_VECTOR(nibble_kernels) = {.scale_to = scale_to};
