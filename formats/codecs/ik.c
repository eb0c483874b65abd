#include "formats/codecs/ik.h"

const IkType *ik_type(uint32_t id)
{
    for (const IkType *type = ik_types; type < ik_types + IK_TYPE_COUNT; type++) {
        if (type->id == id)
            return type;
    }
    return NULL;
}

static const IkType *type_of(const Tensor *tensor)
{
    return ik_type(((const Array *)tensor->layout)->ggml_type);
}

/* A granule is a row if that has a scale, and otherwise a block. */
static uint64_t stored_bytes(const Tensor *tensor, uint64_t count)
{
    const IkType *type = type_of(tensor);
    return count / type->weights * type->bytes + count / tensor->granule * type->prefix;
}

static bool decode_rows(Decode *decode)
{
    const Tensor *tensor = decode->tensor;
    const IkType *type = type_of(tensor);
    const Span span = ((const Array *)tensor->layout)->span;
    const uint8_t *at =
        decode_read(decode, span, stored_bytes(tensor, decode->first), stored_bytes(tensor, decode->count));
    const uint64_t row = type->prefix ? tensor->granule : decode->count;
    float scale = 0;
    for (uint64_t done = 0, count; at && done < decode->count; done += count) {
        if (type->prefix && done % row == 0) {
            scale = type->prefix == sizeof(float) ? LOAD(float, at) : half_to_float(LOAD(uint16_t, at));
            at += type->prefix;
        }
        DecodeChunk values;
        count = min_u64(DECODE_CHUNK, row - done % row);
        void *place = decode_place(decode, decode->first + done, count);
        SIMD_PICK(ik_kernels, decode->simd)
            ->dequantize[type - ik_types](scale, at, count / type->weights,
                                          place ? (FloatFormat)decode->output->type : FLOAT_F32,
                                          place ? place : values);
        if (!place)
            decode_emit(decode, decode->first + done, values, count);
        at += count / type->weights * type->bytes;
    }
    return at;
}

Tensor ik_tensor(const Array *array)
{
    static const Decoder decoder = {stored_bytes, decode_rows};
    const IkType *type = ik_type(array->ggml_type);
    return (Tensor){
        .name = array->name,
        .shape = array->shape,
        .encoding = type->encoding,
        .stored_bytes = array->span.bytes,
        .source = array->span.source,
        .decoder = &decoder,
        .layout = array,
        .granule = max_u64(type->prefix ? array->shape.dims[array->shape.rank - 1] : 0, type->weights),
        .group_size = type->weights,
    };
}
