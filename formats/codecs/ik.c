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
    const Array *array = tensor->layout;
    return ik_type(array->ggml_type);
}

/* The granule is a row if each row starts with a scale (the type's `prefix`), and otherwise a block. */
static uint64_t stored_bytes(const Tensor *tensor, uint64_t count)
{
    const IkType *type = type_of(tensor);
    return count / type->weights * type->bytes + count / tensor->granule * type->prefix;
}

static bool decode_rows(Decode *decode)
{
    const Tensor *tensor = decode->tensor;
    const IkType *type = type_of(tensor);
    const Array *array = tensor->layout;
    const uint8_t *stored =
        decode_read(decode, array->span, stored_bytes(tensor, decode->first), stored_bytes(tensor, decode->count));
    if (!stored)
        return false;
    const IkKernels *kernels = SIMD_PICK(ik_kernels, decode->simd);
    const uint64_t row = type->prefix ? tensor->granule : decode->count;
    float scale = 0;
    for (uint64_t done = 0; done < decode->count;) {
        if (type->prefix && done % row == 0) {
            scale = type->prefix == sizeof(float) ? LOAD(float, stored) : half_to_float(LOAD(uint16_t, stored));
            stored += type->prefix;
        }
        DecodeChunk values;
        const uint64_t count = min_u64(DECODE_CHUNK, row - done % row);
        const uint64_t blocks = count / type->weights;
        void *place = decode_place(decode, decode->first + done, count);
        const FloatFormat format = place ? (FloatFormat)decode->output->type : FLOAT_F32;
        kernels->dequantize[type - ik_types](scale, stored, blocks, format, place ? place : values);
        if (!place)
            decode_emit(decode, decode->first + done, values, count);
        stored += blocks * type->bytes;
        done += count;
    }
    return true;
}

Tensor ik_tensor(const Array *array)
{
    static const Decoder decoder = {.working_bytes = stored_bytes, .decode = decode_rows};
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
