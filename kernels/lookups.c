#include "kernels/lookups.h"

#include "kernels/numbers.h"

static void add_entries(const AdditiveRow *row, size_t count, FloatFormat output, void *out)
{
    for (size_t i = 0; i < count; i++) {
        float sum = 0;
        float value;
        for (size_t k = 0; k < row->codebooks; k++) {
            const size_t code =
                LOAD(uint32_t, row->codes + (i / row->width * row->codebooks + k) * row->code_bytes) & (row->size - 1);
            const size_t element = (k * row->size + code) * row->stride + i % row->width;
            float_kernels_scalar.widen(row->format, row->entries + element * float_bytes(row->format), 1, &value);
            sum += value;
        }
        sum *= row->scale;
        float_kernels_scalar.narrow(output, &sum, 1, (uint8_t *)out + i * float_bytes(output));
    }
}

static size_t count_bits(const uint8_t *mask, size_t count)
{
    size_t set = 0;
    for (size_t i = 0; i < count; i++)
        set += mask[i / 8] >> i % 8 & 1;
    return set;
}

static void expand(const uint8_t *mask, const uint8_t *kept, size_t item_bytes, size_t count, uint8_t *out)
{
    for (size_t i = 0; i < count * item_bytes; i++) {
        const size_t item = i / item_bytes;
        const bool is_kept = mask[item / 8] >> item % 8 & 1;
        out[i] = is_kept ? *kept++ : 0;
    }
}

const LookupKernels lookup_kernels_scalar = {
    .add_entries = add_entries,
    .count_bits = count_bits,
    .expand = expand,
};
