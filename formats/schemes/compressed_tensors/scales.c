#include "formats/schemes/compressed_tensors/scales.h"

#include "kernels/numbers.h"

uint64_t compressed_scales_bytes(const Grouped *grouped)
{
    /* Packed zero points are read in whole rows of words, of which a range may use three only in part. */
    const CompressedScales *parts = grouped->context;
    const uint64_t spare_words = parts->zero_points.type == TYPE_I32 ? 3 * parts->blocks_across : 0;
    return sizeof(float) + spare_words * sizeof(uint32_t);
}

static bool fill_global_scale(Decode *decode, uint64_t index, void *table)
{
    (void)index;
    const Grouped *grouped = decode->tensor->layout;
    const CompressedScales *parts = grouped->context;
    return array_read_floats(&parts->global_scale, 1, table, decode->err);
}

static const float *load_scales(const Grouped *grouped, Decode *decode, uint64_t first, uint64_t count)
{
    const CompressedScales *parts = grouped->context;
    float *scales = decode_read_floats(decode, &grouped->scales, first, count);
    if (!scales || !parts->global_scale.name)
        return scales;
    const float *global = decode_table(decode, GROUPED_TABLE_OF_LOAD, sizeof *global, fill_global_scale);
    if (!global)
        return NULL;
    const float divisor = *global;
    for (uint64_t i = 0; i < count; i++)
        scales[i] /= divisor;
    return scales;
}

/* Codes and zero points have the same offset, which cancels. */
static const float *load_packed_zeros(const Grouped *grouped, Decode *decode, uint64_t first, uint64_t count)
{
    const CompressedScales *parts = grouped->context;
    const unsigned bits = grouped->bits;
    const uint64_t across = parts->blocks_across;
    const uint64_t line_bytes = across * sizeof(uint32_t);
    const uint64_t first_line = code_position(bits, grouped->packing, first / across) / 32;
    const uint64_t end_line = div_ceil(code_position(bits, grouped->packing, (first + count - 1) / across) + bits, 32);
    const uint8_t *lines =
        decode_read(decode, parts->zero_points.span, first_line * line_bytes, (end_line - first_line) * line_bytes);
    if (!lines)
        return NULL;
    float *zeros = decode_scratch(decode, count * sizeof *zeros);
    if (!zeros)
        return NULL;
    for (uint64_t i = 0, row = first / across, column = first % across; i < count; row++, column = 0) {
        const uint64_t position = code_position(bits, grouped->packing, row);
        const uint8_t *low = lines + (position / 32 - first_line) * line_bytes;
        const uint8_t *high = position % 32 + bits > 32 ? low + line_bytes : low;
        for (; column < across && i < count; column++, i++) {
            const uint64_t pair = LOAD(uint32_t, low + 4 * column) | (uint64_t)LOAD(uint32_t, high + 4 * column) << 32;
            zeros[i] = (float)(int)(pair >> position % 32 & ((1U << bits) - 1));
        }
    }
    return zeros;
}

static const float *load_zeros(const Grouped *grouped, Decode *decode, uint64_t first, uint64_t count)
{
    const Array *stored = &((const CompressedScales *)grouped->context)->zero_points;
    if (stored->type == TYPE_I32)
        return load_packed_zeros(grouped, decode, first, count);
    if (!type_is_integer(stored->type))
        return decode_read_floats(decode, stored, first, count);
    const uint8_t *bytes = decode_read(decode, stored->span, first, count);
    if (!bytes)
        return NULL;
    float *zeros = decode_scratch(decode, count * sizeof *zeros);
    if (!zeros)
        return NULL;
    for (uint64_t i = 0; i < count; i++)
        zeros[i] = (float)(stored->type == TYPE_I8 ? (int8_t)bytes[i] : bytes[i]) + grouped->constant_shift;
    return zeros;
}

bool compressed_scales_load(const Grouped *grouped, Decode *decode, uint64_t first, uint64_t count, BlockScales *out)
{
    const CompressedScales *parts = grouped->context;
    out->scales = load_scales(grouped, decode, first, count);
    if (!out->scales)
        return false;
    if (grouped->formula == FORMULA_SCALE)
        return true;
    out->shifts = parts->zero_points.name ? load_zeros(grouped, decode, first, count)
                                          : grouped_constant_shifts(grouped, decode, count);
    return out->shifts;
}
