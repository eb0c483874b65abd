#include "kernels/lowrank.h"
#include "kernels/vec.h"

enum { HALVES = LOWRANK_PANEL / 8 };
typedef F32x8 Sums[LOWRANK_ROWS][HALVES];

/* The product of `rows` rows and a panel, in registers. Missing rows repeat the first. */
ALWAYS_INLINE void accumulate(const float *first_row, size_t rows, size_t rank, const float *right, Sums sums)
{
    const float *left[LOWRANK_ROWS];
#pragma GCC unroll 6
    for (size_t row = 0; row < LOWRANK_ROWS; row++) {
        left[row] = first_row + (row < rows ? row * rank : 0);
        sums[row][0] = sums[row][1] = (F32x8){0};
    }
#pragma GCC unroll 2
    for (size_t k = 0; k < rank; k++, right += LOWRANK_PANEL) {
#pragma GCC unroll 6
        for (size_t row = 0; row < LOWRANK_ROWS; row++) {
            sums[row][0] = vec_fma(vec_splat(left[row][k]), LOAD(F32x8, right), sums[row][0]);
            sums[row][1] = vec_fma(vec_splat(left[row][k]), LOAD(F32x8, right + 8), sums[row][1]);
        }
    }
}

/* Needs every vector register, so it is not inlined beside work that keeps some. */
static __attribute__((noinline)) void multiply(const LowRankTile *tile, const float *right, Sums out)
{
    Sums sums;
    accumulate(tile->left, tile->rows, tile->rank, right, sums);
#pragma GCC unroll 6
    for (size_t row = 0; row < LOWRANK_ROWS; row++) {
        out[row][0] = sums[row][0];
        out[row][1] = sums[row][1];
    }
}

ALWAYS_INLINE F32x8 load_codes(const uint8_t *bytes)
{
    const U32x8 nibbles = ((U32x8){0} + LOAD(uint32_t, bytes)) >> (U32x8){0, 4, 8, 12, 16, 20, 24, 28} & 15;
    return vec_to_float((I32x8)nibbles - 8);
}

/* For eight columns from `first`: their groups, less that of the first. */
ALWAYS_INLINE I32x8 group_steps(size_t first, size_t group)
{
    I32x8 steps = {0};
    for (size_t start = group - first % group; start < 8; start += group)
        steps -= (I32x8){0, 1, 2, 3, 4, 5, 6, 7} >= (int32_t)start;
    return steps;
}

/* Adds the 4-bit term to half a panel's sums, and divides. */
ALWAYS_INLINE void finish(const LowRankTile *tile, bool is_one_group, size_t first, const F32x8 *sums, F32x8 divisors,
                          TileOutput out, size_t column)
{
    const I32x8 steps = is_one_group ? (I32x8){0} : group_steps(first, tile->group);
    const float *scales = tile->scales + first / tile->group;
    const uint8_t *codes = tile->codes + first / 2;
    for (size_t row = 0; row < tile->rows; row++, scales += tile->row_scales, codes += tile->row_bytes) {
        const F32x8 scale =
            is_one_group ? vec_splat(*scales) : vec_lookup_floats(LOAD(F32x8, scales), LOAD(F32x8, scales), steps);
        vec_store_as(out.format, out.values, row * out.stride + column,
                     vec_fma(load_codes(codes), scale, sums[row * HALVES]) / divisors);
    }
}

ALWAYS_INLINE void decode_as(bool is_one_group, const LowRankTile *tile, size_t first, TileOutput out)
{
    const LowRankTile copy = *tile; /* which no store can alias */
    const float *right = tile->panels + first / LOWRANK_PANEL * lowrank_panel_floats(tile->rank);
    for (size_t j = 0; j < out.count; j += LOWRANK_PANEL, right += lowrank_panel_floats(copy.rank)) {
        Sums sums;
        multiply(tile, right, sums);
        for (size_t half = 0; half < HALVES; half++) {
            const F32x8 divisors = LOAD(F32x8, right + copy.rank * LOWRANK_PANEL + half * 8);
            finish(&copy, is_one_group, first + j + half * 8, &sums[0][half], divisors, out, j + half * 8);
        }
    }
}

static void decode(const LowRankTile *tile, size_t first, const TileOutput *out)
{
    /* Unrolled, so that each format gets its own loop. */
#pragma GCC unroll 3
    for (int format = 0; format < FLOAT_OUTPUTS; format++) {
        if (tile->group % 8 == 0 && out->format == (FloatFormat)format)
            decode_as(true, tile, first, (TileOutput){out->values, out->count, out->stride, format});
    }
    if (tile->group % 8)
        decode_as(false, tile, first, *out);
}

/* An adapter's rank is low, so a trip through memory would cost the sums a good part of what they took. */
ALWAYS_INLINE void merge_as(const LowRankUpdate *update, TileOutput out)
{
    const LowRankUpdate copy = *update; /* which no store can alias */
    for (size_t j = 0; j < out.count; j += LOWRANK_PANEL) {
        Sums sums;
        accumulate(copy.left, copy.rows, copy.rank, copy.panels + j * copy.rank, sums);
        const F32x8 scale = vec_splat(update->scale);
#pragma GCC unroll 6
        for (size_t row = 0; row < LOWRANK_ROWS; row++) {
            if (row >= copy.rows)
                break;
            const float *base = copy.base + row * copy.base_stride + j;
            vec_store_as(out.format, out.values, row * out.stride + j, vec_fma(sums[row][0], scale, LOAD(F32x8, base)));
            vec_store_as(out.format, out.values, row * out.stride + j + 8,
                         vec_fma(sums[row][1], scale, LOAD(F32x8, base + 8)));
        }
    }
}

static void merge(const LowRankUpdate *update, const TileOutput *out)
{
#pragma GCC unroll 3
    for (int format = 0; format < FLOAT_OUTPUTS; format++) {
        if (out->format == (FloatFormat)format)
            merge_as(update, (TileOutput){out->values, out->count, out->stride, format});
    }
}

const LowRankKernels SIMD_VECTOR(lowrank_kernels) = {decode, merge};
