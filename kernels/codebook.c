#include "kernels/codebook.h"

#include "kernels/numbers.h"

/* Code i is stream bits [i * code_bits, (i + 1) * code_bits), and its index is (code >> shift) mod 2^bits. */
static uint32_t locate(const uint8_t *codes, IndexField field, size_t count, uint32_t base, uint32_t length,
                       uint32_t *offsets)
{
    uint32_t highest = 0;
    for (size_t i = 0; i < count; i++) {
        const size_t position = i * field.code_bits + field.shift;
        const uint32_t index = LOAD(uint32_t, codes + position / 8) >> position % 8 & ((1U << field.bits) - 1);
        highest = index > highest ? index : highest;
        offsets[i] = base + index * length;
    }
    return highest;
}

/* out[lane][j] = centroids[offsets[p] + lane] + residuals[residual_offsets[p] + lane], where p = order[j]. */
static void gather(const Gather *from, size_t count, float *out)
{
    for (size_t j = 0; j < count; j++) {
        const uint32_t place = from->order[j];
        float column[GATHER_LANES];
        float_kernels_scalar.widen(from->format, from->centroids + from->offsets[place] * float_bytes(from->format),
                                   from->lanes, column);
        for (size_t lane = 0; lane < from->lanes; lane++) {
            float value = column[lane];
            if (from->residuals)
                value += from->residuals[from->residual_offsets[place] + lane];
            out[lane * count + j] = value;
        }
    }
}

static void rescale(const float *scales, const float *shifts, size_t step, size_t count, float *values)
{
    for (size_t i = 0; i < count; i++)
        values[i] = values[i] * scales[i * step] + shifts[i * step];
}

const CodebookKernels codebook_kernels_scalar = {
    .locate = locate,
    .gather = gather,
    .rescale = rescale,
};
