/* The derived tensors that change values. */
#include "tensor/derived.h"

#include <math.h>

#include "tensor/decode.h"
#include "tensor/plain.h"
#include "tensor/rotation.h"

typedef struct {
    const Tensor *inner;
    enum { ADD, LOG_OF_NEGATIVE, NEGATIVE_EXP, INVERSE_SOFTPLUS, SOFTPLUS } function;
    float operand;
    const Array *factors;
    uint64_t run; /* the elements that share one factor or, by columns, the length of a row */
    Formula formula;
} Derived;

static uint64_t working_bytes(const Tensor *tensor, uint64_t count)
{
    const Derived *derived = tensor->layout;
    return size_add(count * sizeof(float), tensor_working_bytes(derived->inner, count));
}

static float *decode_inner(Decode *decode)
{
    const Derived *derived = decode->tensor->layout;
    return decode_nested(decode, derived->inner, decode->first, decode->count);
}

/* The functions work in double, so that the float does not depend on the last bit of a library's result. */
static float apply_function(const Derived *derived, double value)
{
    switch (derived->function) {
    case LOG_OF_NEGATIVE:
        return (float)log(-value);
    case NEGATIVE_EXP:
        return (float)-exp(value);
    case INVERSE_SOFTPLUS:
        return (float)(value + log(-expm1(-value)));
    case SOFTPLUS:
        return (float)(fmax(value, 0) + log1p(exp(-fabs(value))));
    default:
        return (float)value + derived->operand;
    }
}

static bool decode_function(Decode *decode)
{
    const Derived *derived = decode->tensor->layout;
    float *values = decode_inner(decode);
    if (!values)
        return false;
    for (uint64_t i = 0; i < decode->count; i++)
        values[i] = apply_function(derived, values[i]);
    decode_emit(decode, decode->first, values, decode->count);
    return true;
}

static const Decoder function_decoder = {.working_bytes = working_bytes, .decode = decode_function};

static bool decode_times(Decode *decode)
{
    const Derived *derived = decode->tensor->layout;
    const Scaling scaling = {.kind = CODE_FLOAT, .group = DECODE_CHUNK, .scales = &derived->operand};
    const float *values = decode_inner(decode);
    if (!values)
        return false;
    for (uint64_t i = 0; i < decode->count; i += DECODE_CHUNK) {
        const uint64_t length = min_u64(decode->count - i, DECODE_CHUNK);
        decode_emit_scaled(decode, decode->first + i, &scaling, (const uint8_t *)(values + i), length);
    }
    return true;
}

static uint64_t integers_working_bytes(const Tensor *tensor, uint64_t count)
{
    return count * element_traits[((const Array *)tensor->layout)->type].bytes;
}

static bool decode_integers(Decode *decode)
{
    const Array *array = decode->tensor->layout;
    const size_t width = element_traits[array->type].bytes;
    const uint8_t *stored = decode_read(decode, array->span, decode->first * width, decode->count * width);
    if (!stored)
        return false;
    for (uint64_t done = 0; done < decode->count; done += DECODE_CHUNK) {
        DecodeChunk values;
        const size_t count = min_u64(decode->count - done, DECODE_CHUNK);
        for (size_t i = 0; i < count; i++)
            values[i] = (float)element_as_integer(array->type, stored + (done + i) * width);
        decode_emit(decode, decode->first + done, values, count);
    }
    return true;
}

static uint64_t product_working_bytes(const Tensor *tensor, uint64_t count)
{
    const Derived *derived = tensor->layout;
    return size_add(working_bytes(tensor, count), (count / derived->run + 2) * DECODE_FLOAT_BYTES);
}

static bool decode_product(Decode *decode)
{
    const Derived *derived = decode->tensor->layout;
    const uint64_t first = decode->first;
    const uint64_t count = decode->count;
    const uint64_t run = derived->run;
    const uint64_t factor_count = div_ceil(first % run + count, run);
    const float *factors = decode_read_floats(decode, derived->factors, first / run, factor_count);
    if (!factors)
        return false;
    float *values = decode_inner(decode);
    if (!values)
        return false;
    for (uint64_t i = 0, length; i < count; i += length) {
        length = min_u64(min_u64(count - i, run - (first + i) % run), DECODE_CHUNK);
        const Scaling scaling = {
            .kind = CODE_FLOAT, .group = DECODE_CHUNK, .scales = factors + (first % run + i) / run};
        decode_emit_scaled(decode, first + i, &scaling, (const uint8_t *)(values + i), length);
    }
    return true;
}

static uint64_t columns_working_bytes(const Tensor *tensor, uint64_t count)
{
    const Derived *derived = tensor->layout;
    return size_add(working_bytes(tensor, count),
                    derived->run * (sizeof(float) + element_traits[derived->factors->type].bytes));
}

static bool fill_factors(Decode *decode, uint64_t index, void *table)
{
    (void)index;
    const Array *factors = ((const Derived *)decode->tensor->layout)->factors;
    const uint8_t *stored = decode_read(decode, factors->span, 0, factors->span.bytes);
    if (!stored)
        return false;
    const FloatKernels *kernels = SIMD_PICK(float_kernels, decode->simd);
    kernels->widen((FloatFormat)factors->type, stored, shape_elements(&factors->shape), table);
    return true;
}

static bool decode_by_columns(Decode *decode)
{
    const Derived *derived = decode->tensor->layout;
    const uint64_t first = decode->first;
    const uint64_t columns = derived->run;
    const float *factors = decode_table(decode, 0, columns * sizeof *factors, fill_factors);
    if (!factors)
        return false;
    const float *values = decode_inner(decode);
    if (!values)
        return false;
    for (uint64_t i = 0, length; i < decode->count; i += length) {
        const uint64_t column = (first + i) % columns;
        length = min_u64(min_u64(decode->count - i, columns - column), DECODE_CHUNK);
        const Scaling scaling = {
            .kind = CODE_FLOAT, .formula = derived->formula, .group = 1, .scales = factors + column};
        decode_emit_scaled(decode, first + i, &scaling, (const uint8_t *)(values + i), length);
    }
    return true;
}

static Tensor *derive(const Derived *derived, const Decoder *decoder, Arena *arena, Error *err)
{
    const Tensor *inner = derived->inner;
    if (!inner || !tensor_check_floats(inner, err))
        return NULL;
    Tensor *tensor = tensor_keep(inner, arena, err);
    if (!tensor)
        return NULL;
    tensor->decoder = decoder;
    tensor->is_recomputed = true;
    tensor->layout = arena_copy(arena, derived, sizeof *derived, err);
    return tensor->layout ? tensor : NULL;
}

const Tensor *derived_sum(const Tensor *inner, float addend, Arena *arena, Error *err)
{
    return derive(&(Derived){.inner = inner, .function = ADD, .operand = addend}, &function_decoder, arena, err);
}

const Tensor *derived_times(const Tensor *inner, float factor, Arena *arena, Error *err)
{
    static const Decoder decoder = {.working_bytes = working_bytes, .decode = decode_times};
    return derive(&(Derived){.inner = inner, .operand = factor}, &decoder, arena, err);
}

const Tensor *derived_floats(const Array *array, Arena *arena, Error *err)
{
    static const Decoder integers = {.working_bytes = integers_working_bytes, .decode = decode_integers};
    if (!array || !array->span.source)
        return NULL;
    const Array *copy = arena_copy(arena, array, sizeof *array, err);
    if (!copy)
        return NULL;
    Tensor tensor = tensor_from_array(copy);
    if (type_is_integer(array->type))
        tensor.decoder = &integers;
    if (!list_push(&tensor.parts, arena, copy, err))
        return NULL;
    return tensor_keep(&tensor, arena, err);
}

const Tensor *derived_log_of_negative(const Tensor *inner, Arena *arena, Error *err)
{
    return derive(&(Derived){.inner = inner, .function = LOG_OF_NEGATIVE}, &function_decoder, arena, err);
}

const Tensor *derived_inverse_softplus(const Tensor *inner, Arena *arena, Error *err)
{
    return derive(&(Derived){.inner = inner, .function = INVERSE_SOFTPLUS}, &function_decoder, arena, err);
}

const Tensor *derived_product(const Tensor *inner, const Array *factors, Arena *arena, Error *err)
{
    static const Decoder decoder = {.working_bytes = product_working_bytes, .decode = decode_product};
    if (!inner)
        return NULL;
    const uint64_t run = max_u64(shape_elements(&inner->shape) / shape_elements(&factors->shape), 1);
    Tensor *tensor = derive(&(Derived){.inner = inner, .factors = factors, .run = run}, &decoder, arena, err);
    if (tensor)
        tensor->stored_bytes += factors->span.bytes;
    return tensor;
}

const Tensor *derived_by_columns(const Tensor *inner, const Array *factors, bool divides, Arena *arena, Error *err)
{
    static const Decoder decoder = {.working_bytes = columns_working_bytes, .decode = decode_by_columns};
    const Derived derived = {
        .inner = inner,
        .factors = factors,
        .run = shape_elements(&factors->shape),
        .formula = divides ? FORMULA_DIVIDE : FORMULA_SCALE,
    };
    return derive(&derived, &decoder, arena, err);
}

const Tensor *derived_operand(const Tensor *tensor)
{
    const Tensor *stored;
    if (rotation_of(tensor, &stored))
        return stored;
    return tensor->decoder == &function_decoder ? ((const Derived *)tensor->layout)->inner : NULL;
}

const Tensor *derived_solve(const Tensor *tensor, const Tensor *values, Arena *arena, Error *err)
{
    static const int inverses[] = {
        [ADD] = ADD,
        [LOG_OF_NEGATIVE] = NEGATIVE_EXP,
        [NEGATIVE_EXP] = LOG_OF_NEGATIVE,
        [INVERSE_SOFTPLUS] = SOFTPLUS,
        [SOFTPLUS] = INVERSE_SOFTPLUS,
    };
    const Tensor *stored;
    const Rotation *rotation = rotation_of(tensor, &stored);
    if (rotation)
        return rotation_apply(values, rotation, arena, err);
    const Derived *derived = tensor->layout;
    const Derived inverse = {.inner = values, .function = inverses[derived->function], .operand = -derived->operand};
    return derive(&inverse, &function_decoder, arena, err);
}
