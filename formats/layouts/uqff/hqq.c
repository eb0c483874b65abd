/* HQQ. The flat tensor of N elements is g rows of W = N / g columns, and a column is a group.
 *
 *     8 bits   q = byte[i]
 *     4 bits   q = byte[i] >> 4 in the first half of the tensor, byte[i - N/2] & 15 in the second
 *     y = (q - zeros[i % W]) * scales[i % W] */
#include "formats/layouts/uqff/layer.h"
#include "kernels/codes.h"
#include "kernels/numbers.h"
#include "tensor/decode.h"

static uint64_t column_count(const Layer *layer)
{
    return layer->scales.shape.dims[1];
}

static uint64_t working_bytes(const Tensor *tensor, uint64_t count)
{
    return count + min_u64(count, column_count(tensor->layout)) * 4 * sizeof(float);
}

/* Reads the scales or zeros that the range needs. They start at its first element's column, and wrap around. */
static const float *read_columns(Decode *decode, const Array *array)
{
    const uint64_t columns = column_count(decode->tensor->layout);
    const uint64_t width = element_traits[array->type].bytes;
    const uint64_t first = decode->first % columns;
    const uint64_t count = min_u64(decode->count, columns);
    const uint64_t before_wrap = min_u64(count, columns - first);
    uint8_t *stored = decode_scratch(decode, count * width);
    if (!stored || !span_read(array->span, first * width, stored, before_wrap * width, decode->err) ||
        !span_read(array->span, 0, stored + before_wrap * width, (count - before_wrap) * width, decode->err))
        return NULL;
    if (array->type == TYPE_F32)
        return (const float *)stored;
    float *values = decode_scratch(decode, count * sizeof *values);
    if (values)
        SIMD_PICK(float_kernels, decode->simd)->widen((FloatFormat)array->type, stored, count, values);
    return values;
}

/* Replaces each byte with one of its nibbles. It touches nothing past the last byte. */
static void keep_nibbles(uint8_t *bytes, uint64_t count, unsigned shift)
{
    uint64_t i = 0;
    for (; i + 8 <= count; i += 8) {
        const uint64_t nibbles = LOAD(uint64_t, bytes + i) >> shift & 0x0f0f0f0f0f0f0f0f;
        memcpy(bytes + i, &nibbles, sizeof nibbles);
    }
    for (; i < count; i++)
        bytes[i] = bytes[i] >> shift & 15;
}

/* Returns one byte for each element of the range. */
static const uint8_t *read_codes(Decode *decode)
{
    const Layer *layer = decode->tensor->layout;
    const Span span = layer->weight.span;
    uint8_t *codes = decode_scratch(decode, decode->count);
    if (!codes)
        return NULL;
    for (uint64_t done = 0; done < decode->count;) {
        const uint64_t position = decode->first + done;
        const uint64_t byte = position % span.bytes;
        const uint64_t count = min_u64(decode->count - done, span.bytes - byte);
        if (!span_read(span, byte, codes + done, count, decode->err))
            return NULL;
        if (layer->bits == 4)
            keep_nibbles(codes + done, count, position < span.bytes ? 4 : 0);
        done += count;
    }
    return codes;
}

static bool decode_hqq(Decode *decode)
{
    const Layer *layer = decode->tensor->layout;
    const uint8_t *codes = read_codes(decode);
    if (!codes)
        return false;
    const float *scales = read_columns(decode, &layer->scales);
    if (!scales)
        return false;
    const float *zeros = read_columns(decode, &layer->shifts);
    if (!zeros)
        return false;
    for (uint64_t done = 0; done < decode->count;) {
        const uint64_t at = done % column_count(layer);
        const size_t count = min_u64(min_u64(decode->count - done, column_count(layer) - at), DECODE_CHUNK);
        const Scaling scaling = {.formula = FORMULA_ZERO, .group = 1, .scales = scales + at, .shifts = zeros + at};
        DecodeChunk values;
        SIMD_PICK(code_kernels, decode->simd)->scale(&scaling, codes + done, count, values);
        decode_emit(decode, decode->first + done, values, count);
        done += count;
    }
    return true;
}

bool hqq_check(Layer *layer, Error *err)
{
    const Array *weight = &layer->weight;
    const uint64_t elements = shape_elements(&layer->shape);
    const uint64_t group = layer->group_size;
    if (layer->bits != 4 && layer->bits != 8)
        return array_fail(weight, err, "it has %u bits; expected 4 or 8", layer->bits);
    if (layer->axis != 0 || layer->channel_wise != 1)
        return array_fail_as(weight, err, ERROR_UNSUPPORTED, "it has axis %u and channel_wise %u; expected 0 and 1",
                             layer->axis, layer->channel_wise);
    if (!group || elements % group || group * layer->bits % 8)
        return array_fail(weight, err,
                          "its group size is %" PRIu64 "; expected one that fills whole bytes and divides %" PRIu64,
                          group, elements);
    const Shape columns = SHAPE(1, elements / group);
    if (!array_expect(weight, TYPE_BIT(TYPE_U8), &SHAPE(group * layer->bits / 8, elements / group), err))
        return false;
    return array_expect(&layer->scales, TYPES_FLOAT, &columns, err) &&
           array_expect(&layer->shifts, TYPES_FLOAT, &columns, err);
}

bool hqq_add(Model *model, Tensor tensor, Layer *layer, Error *err)
{
    static const Decoder decoder = {.working_bytes = working_bytes, .decode = decode_hqq};
    tensor.encoding = layer->bits == 4 ? "hqq4" : "hqq8";
    tensor.stored_bytes = layer->weight.span.bytes + layer->scales.span.bytes + layer->shifts.span.bytes;
    tensor.group_size = layer->group_size;
    tensor.decoder = &decoder;
    tensor.layout = layer;
    return model_add(model, &tensor, err);
}
