#include "tensor/plain.h"

#include <string.h>

#include "tensor/decode.h"

static uint64_t plain_working_bytes(const Tensor *tensor, uint64_t count)
{
    return count * element_traits[tensor_array(tensor)->type].bytes;
}

static bool decode_plain(Decode *decode)
{
    const Array *array = decode->tensor->layout;
    const size_t width = element_traits[array->type].bytes;
    void *place = decode->output->type == array->type ? decode_place(decode, decode->first, decode->count) : NULL;
    if (place)
        return span_read(array->span, decode->first * width, place, decode->count * width, decode->err);
    const uint8_t *stored = decode_read_elements(decode, array, decode->first, decode->count);
    if (!stored)
        return false;
    if (decode->output->type == array->type) {
        decode_emit_stored(decode, decode->first, stored, decode->count);
        return true;
    }
    for (uint64_t done = 0; done < decode->count; done += DECODE_CHUNK) {
        DecodeChunk values;
        const size_t count = min_u64(DECODE_CHUNK, decode->count - done);
        SIMD_PICK(float_kernels, decode->simd)->widen((FloatFormat)array->type, stored + done * width, count, values);
        decode_emit(decode, decode->first + done, values, count);
    }
    return true;
}

static const Decoder plain_decoder = {.working_bytes = plain_working_bytes, .decode = decode_plain};

Tensor tensor_from_array(const Array *array)
{
    return (Tensor){
        .name = array->name,
        .shape = array->shape,
        .encoding = element_traits[array->type].encoding,
        .stored_bytes = array->span.bytes,
        .source = array->span.source,
        .decoder = &plain_decoder,
        .layout = array,
        .granule = 1,
    };
}

const Array *tensor_array(const Tensor *tensor)
{
    return tensor->decoder == &plain_decoder ? tensor->layout : NULL;
}

bool tensor_is_integer(const Tensor *tensor)
{
    return tensor_array(tensor) && type_is_integer(tensor_array(tensor)->type);
}

bool tensor_check_floats(const Tensor *tensor, Error *err)
{
    if (tensor->error)
        return fail(err, "tensor %s: %s", tensor->name, tensor->error);
    if (tensor_is_integer(tensor))
        return fail(err, "tensor %s: it holds integers; expected floats", tensor->name);
    return true;
}

ElementType tensor_type_in_view(const Tensor *tensor, ElementType wanted)
{
    return tensor_is_integer(tensor) ? tensor_array(tensor)->type : wanted;
}

ElementType tensor_exact_type(const Tensor *tensor)
{
    const Array *array = tensor_array(tensor);
    return array && array->type == TYPE_F64 ? TYPE_F64 : tensor_type_in_view(tensor, TYPE_F32);
}

ElementType tensor_stored_float_type(const Tensor *tensor)
{
    for (ElementType type = 0; type <= TYPE_F64; type++) {
        if (!strcmp(tensor->encoding, element_traits[type].encoding))
            return type;
    }
    return TYPE_UNKNOWN;
}

const Tensor *tensor_from_source(const Source *source, Arena *arena, Error *err)
{
    const Array bytes = {
        .name = source->path,
        .type = TYPE_U8,
        .shape = SHAPE(source->size),
        .span = {.source = source, .bytes = source->size},
    };
    const Array *array = arena_copy(arena, &bytes, sizeof bytes, err);
    if (!array)
        return NULL;
    const Tensor description = tensor_from_array(array);
    return tensor_keep(&description, arena, err);
}
