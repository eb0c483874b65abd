#include "kernels/codebook.h"
#include "kernels/vec.h"

/* A codebook is usually larger than the L2 cache, so entries are asked for this many columns ahead. */
enum { PREFETCH_COLUMNS = 32 };

/* Eight codes are whole bytes and fit one vector, in which each index lies in two neighbouring words. */
static uint32_t locate(const uint8_t *codes, IndexField field, size_t count, uint32_t base, uint32_t length,
                       uint32_t *offsets)
{
    const U32x8 position = (U32x8){0, 1, 2, 3, 4, 5, 6, 7} * field.code_bits + field.shift;
    const I32x8 word = (I32x8)(position / 32);
    const I32x8 next_word = (word + 1) & 7;
    const uint32_t mask = (1U << field.bits) - 1;
    I32x8 highest = {0};
    size_t i = 0;
    for (; i + 8 <= count; i += 8, codes += field.code_bits) {
        const F32x8 words = LOAD(F32x8, codes);
        const U32x8 low = (U32x8)vec_lookup_floats(words, words, word) >> position % 32;
        const U32x8 high = (U32x8)vec_lookup_floats(words, words, next_word) << 1 << (31 - position % 32);
        const I32x8 index = (I32x8)((low | high) & mask);
        highest = vec_select(index > highest, index, highest);
        VEC_STORE(offsets + i, base + (U32x8)index * length);
    }
    uint32_t result = codebook_kernels_scalar.locate(codes, field, count - i, base, length, offsets + i);
    for (int lane = 0; lane < 8; lane++)
        result = (uint32_t)highest[lane] > result ? (uint32_t)highest[lane] : result;
    return result;
}

ALWAYS_INLINE const uint8_t *centroid_at(FloatFormat format, const Gather *from, uint32_t place)
{
    return from->centroids + from->offsets[place] * float_bytes(format);
}

ALWAYS_INLINE F32x8 load_column(FloatFormat format, bool has_residual, const Gather *from, uint32_t place)
{
    const uint8_t *centroid = centroid_at(format, from, place);
    const F32x8 column = vec_load_as(format, centroid);
    return has_residual ? column + LOAD(F32x8, from->residuals + from->residual_offsets[place]) : column;
}

ALWAYS_INLINE void gather_as(FloatFormat format, bool has_residual, Gather from, size_t count, float *out)
{
    for (size_t j = 0; j < count; j += 8) {
        if (j + PREFETCH_COLUMNS < count) {
#pragma GCC unroll 8
            for (size_t i = 0; i < 8; i++)
                __builtin_prefetch(centroid_at(format, &from, from.order[j + PREFETCH_COLUMNS + i]));
        }
        F32x8 block[8];
#pragma GCC unroll 8
        for (size_t i = 0; i < 8; i++)
            block[i] = load_column(format, has_residual, &from, from.order[j + i]);
        vec_transpose(block);
#pragma GCC unroll 8
        for (size_t lane = 0; lane < GATHER_LANES; lane++) {
            if (lane < from.lanes)
                VEC_STORE(out + lane * count + j, block[lane]);
        }
    }
}

static void gather(const Gather *from, size_t count, float *out)
{
    /* Unrolling gives each format its own two loops. */
#pragma GCC unroll 4
    for (FloatFormat format = 0; format < FLOAT_OUTPUTS; format++) {
        if (from->format == format && from->residuals)
            gather_as(format, true, *from, count, out);
        else if (from->format == format)
            gather_as(format, false, *from, count, out);
    }
}

static void rescale(const float *scales, const float *shifts, size_t step, size_t count, float *values)
{
    size_t i = 0;
    if (step) {
#pragma GCC unroll 4
        for (; i + 8 <= count; i += 8)
            VEC_STORE(values + i, LOAD(F32x8, values + i) * LOAD(F32x8, scales + i) + LOAD(F32x8, shifts + i));
    } else {
        const F32x8 scale = vec_splat(*scales);
        const F32x8 shift = vec_splat(*shifts);
#pragma GCC unroll 4
        for (; i + 8 <= count; i += 8)
            VEC_STORE(values + i, LOAD(F32x8, values + i) * scale + shift);
    }
    codebook_kernels_scalar.rescale(scales + i * step, shifts + i * step, step, count - i, values + i);
}

const CodebookKernels SIMD_VECTOR(codebook_kernels) = {
    .locate = locate,
    .gather = gather,
    .rescale = rescale,
};
