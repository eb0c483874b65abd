#include "kernels/lowrank.h"
#include "kernels/vec_wide.h"

/* A step has two vectors of columns: the halves of a panel, or two whole panels. */
enum { STEP = 2 * WIDE_LANES };
typedef WideFloats Sums[LOWRANK_ROWS][2];

/* Points to the right factor's columns for each vector of a step. */
typedef struct {
    const float *first, *second;
    size_t columns;
} Step;

/* A last panel with no neighbour is multiplied twice, and stored once. */
ALWAYS_INLINE Step step_at(const float *panel, size_t panel_floats, size_t columns_left)
{
    if (STEP == (int)LOWRANK_PANEL)
        return (Step){.first = panel, .second = panel + WIDE_LANES, .columns = STEP};
    if (columns_left < STEP)
        return (Step){.first = panel, .second = panel, .columns = LOWRANK_PANEL};
    return (Step){.first = panel, .second = panel + panel_floats, .columns = STEP};
}

/* Multiplies `rows` rows by a step's columns, in registers. Missing rows repeat the first. */
ALWAYS_INLINE void accumulate(const float *first_row, size_t rows, size_t rank, Step step, Sums sums)
{
    const float *left[LOWRANK_ROWS];
#pragma GCC unroll 6
    for (size_t row = 0; row < LOWRANK_ROWS; row++) {
        left[row] = first_row + (row < rows ? row * rank : 0);
        sums[row][1] = (WideFloats){0};
        sums[row][0] = (WideFloats){0};
    }
#pragma GCC unroll 2
    for (size_t k = 0; k < rank; k++, step.first += LOWRANK_PANEL, step.second += LOWRANK_PANEL) {
#pragma GCC unroll 6
        for (size_t row = 0; row < LOWRANK_ROWS; row++) {
            sums[row][0] = wide_fma(wide_splat(left[row][k]), LOAD(WideFloats, step.first), sums[row][0]);
            sums[row][1] = wide_fma(wide_splat(left[row][k]), LOAD(WideFloats, step.second), sums[row][1]);
        }
    }
}

/* This needs every vector register of AVX2, so it is not inlined beside work that keeps some. */
static __attribute__((noinline)) void multiply(const LowRankTile *tile, const float *panel, size_t columns_left,
                                               float out[LOWRANK_ROWS][STEP])
{
    Sums sums;
    accumulate(tile->left, tile->rows, tile->rank, step_at(panel, lowrank_panel_floats(tile->rank), columns_left),
               sums);
#pragma GCC unroll 6
    for (size_t row = 0; row < LOWRANK_ROWS; row++) {
        VEC_STORE(out[row], sums[row][0]);
        VEC_STORE(out[row] + WIDE_LANES, sums[row][1]);
    }
}

ALWAYS_INLINE F32x8 load_codes(const uint8_t *bytes)
{
    const U32x8 nibbles = ((U32x8){0} + LOAD(uint32_t, bytes)) >> (U32x8){0, 4, 8, 12, 16, 20, 24, 28} & 15;
    return vec_to_float((I32x8)nibbles - 8);
}

/* Returns the groups of eight columns from `first`, relative to the group of the first. */
ALWAYS_INLINE I32x8 group_steps(size_t first, size_t group)
{
    I32x8 steps = {0};
    for (size_t start = group - first % group; start < 8; start += group)
        steps -= (I32x8){0, 1, 2, 3, 4, 5, 6, 7} >= (int32_t)start;
    return steps;
}

/* Adds the 4-bit term to half a panel's sums, and divides. */
ALWAYS_INLINE void finish(const LowRankTile *tile, bool is_one_group, size_t first, const float *sums, F32x8 divisors,
                          TileOutput out, size_t column)
{
    const I32x8 steps = is_one_group ? (I32x8){0} : group_steps(first, tile->group);
    const float *scales = tile->scales + first / tile->group;
    const uint8_t *codes = tile->codes + first / 2;
    for (size_t row = 0; row < tile->rows; row++, scales += tile->row_scales, codes += tile->row_bytes) {
        const F32x8 scale =
            is_one_group ? vec_splat(*scales) : vec_lookup_floats(LOAD(F32x8, scales), LOAD(F32x8, scales), steps);
        vec_store_as(out.format, out.values, row * out.stride + column,
                     vec_fma(load_codes(codes), scale, LOAD(F32x8, sums + row * STEP)) / divisors);
    }
}

ALWAYS_INLINE void decode_as(bool is_one_group, const LowRankTile *tile, size_t first, TileOutput out)
{
    const LowRankTile copy = *tile; /* No store can alias a local copy. */
    const size_t panel_floats = lowrank_panel_floats(copy.rank);
    for (size_t j = 0; j < out.count; j += STEP) {
        const float *panel = copy.panels + (first + j) / LOWRANK_PANEL * panel_floats;
        _Alignas(WideFloats) float sums[LOWRANK_ROWS][STEP];
        multiply(tile, panel, out.count - j, sums);
        const size_t columns = step_at(panel, panel_floats, out.count - j).columns;
        for (size_t column = 0; column < columns; column += 8) {
            const float *divisors = panel + column / LOWRANK_PANEL * panel_floats + copy.rank * LOWRANK_PANEL;
            finish(&copy, is_one_group, first + j + column, &sums[0][0] + column,
                   LOAD(F32x8, divisors + column % LOWRANK_PANEL), out, j + column);
        }
    }
}

/* Lets the compiler see the format as a constant. */
ALWAYS_INLINE TileOutput with_format(const TileOutput *out, FloatFormat format)
{
    return (TileOutput){.values = out->values, .count = out->count, .stride = out->stride, .format = format};
}

static void decode(const LowRankTile *tile, size_t first, const TileOutput *out)
{
    /* Unrolling gives each format its own loop. */
#pragma GCC unroll 3
    for (int format = 0; format < FLOAT_OUTPUTS; format++) {
        if (tile->group % 8 == 0 && out->format == (FloatFormat)format)
            decode_as(true, tile, first, with_format(out, format));
    }
    if (tile->group % 8)
        decode_as(false, tile, first, *out);
}

/* The sums stay in registers. An adapter's rank is low, so storing and loading them would add much to their cost. */
ALWAYS_INLINE void merge_as(const LowRankUpdate *update, TileOutput out)
{
    const LowRankUpdate copy = *update; /* No store can alias a local copy. */
    for (size_t j = 0; j < out.count; j += STEP) {
        const Step step = step_at(copy.panels + j * copy.rank, LOWRANK_PANEL * copy.rank, out.count - j);
        Sums sums;
        accumulate(copy.left, copy.rows, copy.rank, step, sums);
        const WideFloats scale = wide_splat(update->scale);
#pragma GCC unroll 6
        for (size_t row = 0; row < LOWRANK_ROWS; row++) {
            if (row >= copy.rows)
                break;
            const float *base = copy.base + row * copy.base_stride + j;
            const size_t index = row * out.stride + j;
            wide_store_as(out.format, out.values, index, wide_fma(sums[row][0], scale, LOAD(WideFloats, base)));
            if (step.columns == STEP)
                wide_store_as(out.format, out.values, index + WIDE_LANES,
                              wide_fma(sums[row][1], scale, LOAD(WideFloats, base + WIDE_LANES)));
        }
    }
}

static void merge(const LowRankUpdate *update, const TileOutput *out)
{
#pragma GCC unroll 3
    for (int format = 0; format < FLOAT_OUTPUTS; format++) {
        if (out->format == (FloatFormat)format)
            merge_as(update, with_format(out, format));
    }
}

const LowRankKernels SIMD_VECTOR(lowrank_kernels) = {.decode = decode, .merge = merge};
