/* The derived tensors that combine two tensors, element by element. */
#include "tensor/decode.h"
#include "tensor/derived.h"
#include "tensor/plain.h"

typedef struct {
    const Tensor *inner, *other;
    bool multiplies;
    float scale; /* of `other`, in a sum */
} Elementwise;

static uint64_t working_bytes(const Tensor *tensor, uint64_t count)
{
    const Elementwise *layout = tensor->layout;
    const uint64_t nested =
        max_u64(tensor_working_bytes(layout->inner, count), tensor_working_bytes(layout->other, count));
    return size_add(2 * count * sizeof(float), nested);
}

static bool decode_elementwise(Decode *decode)
{
    const Elementwise *layout = decode->tensor->layout;
    const uint64_t count = decode->count;
    float *restrict values = decode_nested(decode, layout->inner, decode->first, count);
    if (!values)
        return false;
    const float *restrict others = decode_nested(decode, layout->other, decode->first, count);
    if (!others)
        return false;

    const float scale = layout->scale;
    if (layout->multiplies) {
        for (uint64_t i = 0; i < count; i++)
            values[i] *= others[i];
    } else {
        for (uint64_t i = 0; i < count; i++)
            values[i] += others[i] * scale;
    }
    decode_emit(decode, decode->first, values, count);
    return true;
}

static const Tensor *combine(const Elementwise *layout, Arena *arena, Error *err)
{
    static const Decoder decoder = {.working_bytes = working_bytes, .decode = decode_elementwise};
    if (!layout->inner || !layout->other)
        return NULL;
    if (!tensor_check_floats(layout->inner, err) || !tensor_check_floats(layout->other, err))
        return NULL;
    Tensor *tensor = tensor_keep(layout->inner, arena, err);
    if (!tensor)
        return NULL;
    tensor->decoder = &decoder;
    tensor->granule = max_u64(layout->inner->granule, layout->other->granule);
    tensor->layout = arena_copy(arena, layout, sizeof *layout, err);
    return tensor->layout ? tensor : NULL;
}

const Tensor *derived_add(const Tensor *inner, const Tensor *addend, float scale, Arena *arena, Error *err)
{
    return combine(&(Elementwise){.inner = inner, .other = addend, .scale = scale}, arena, err);
}

const Tensor *derived_multiply(const Tensor *inner, const Tensor *factors, Arena *arena, Error *err)
{
    return combine(&(Elementwise){.inner = inner, .other = factors, .multiplies = true}, arena, err);
}
