#include "tensor/derived.h"

#include "tensor/decode.h"
#include "tensor/plain.h"

typedef struct {
    const Tensor *inner;
    uint64_t start; /* in `inner` */
    float addend;
    const Array *factors;
    uint64_t row_elements, run_rows;
    List parts; /* of which `inner` is the first */
} Derived;

static uint64_t working_bytes(const Tensor *tensor, uint64_t count)
{
    const Derived *derived = tensor->layout;
    return size_add(count * sizeof(float), tensor_working_bytes(derived->inner, count));
}

static float *decode_inner(Decode *decode)
{
    const Derived *derived = decode->tensor->layout;
    float *values = decode_scratch(decode, decode->count * sizeof *values);
    return values && tensor_decode_floats(derived->inner, derived->start + decode->first, decode->count, values,
                                          decode->err)
               ? values
               : NULL;
}

/* The inner tensor writes straight to the output, so stored bytes stay as they are. */
static bool decode_slice(Decode *decode)
{
    const Derived *derived = decode->tensor->layout;
    Output output = *decode->output;
    output.first += derived->start;
    return tensor_decode(derived->inner, &output, decode->err);
}

static bool decode_sum(Decode *decode)
{
    const Derived *derived = decode->tensor->layout;
    float *values = decode_inner(decode);
    if (!values)
        return false;
    for (uint64_t i = 0; i < decode->count; i++)
        values[i] += derived->addend;
    decode_emit(decode, decode->first, values, decode->count);
    return true;
}

static uint64_t product_working_bytes(const Tensor *tensor, uint64_t count)
{
    const Derived *derived = tensor->layout;
    return size_add(working_bytes(tensor, count), (count / derived->row_elements + 2) * DECODE_FLOAT_BYTES);
}

static bool decode_product(Decode *decode)
{
    const Derived *derived = decode->tensor->layout;
    const uint64_t first = decode->first, count = decode->count, run = derived->row_elements;
    const float *next = decode_read_floats(decode, derived->factors, first / run, div_ceil(first % run + count, run));
    float *values = next ? decode_inner(decode) : NULL;
    if (!values)
        return false;
    for (uint64_t i = 0; i < count; next++) {
        const float factor = *next;
        for (const uint64_t end = min_u64(count, i + run - (first + i) % run); i < end; i++)
            values[i] *= factor;
    }
    decode_emit(decode, first, values, count);
    return true;
}

static bool decode_deinterleaved(Decode *decode)
{
    const Derived *derived = decode->tensor->layout;
    const uint64_t width = derived->row_elements, run = derived->run_rows;
    const float *values = decode_inner(decode);
    for (uint64_t row = 0; values && row < decode->count / width; row++) {
        const uint64_t within = row % run, target = row - within + within % 2 * (run / 2) + within / 2;
        decode_emit(decode, decode->first + target * width, values + row * width, width);
    }
    return values;
}

static uint64_t parts_working_bytes(const Tensor *tensor, uint64_t count)
{
    uint64_t most = 0;
    list_each (const Tensor, part, &((const Derived *)tensor->layout)->parts)
        most = max_u64(most, tensor_working_bytes(part, count));
    return size_add(count * sizeof(float), most);
}

static bool decode_parts(Decode *decode)
{
    const Derived *derived = decode->tensor->layout;
    const uint64_t size = shape_elements(&derived->inner->shape), end = decode->first + decode->count;
    float *values = decode_scratch(decode, min_u64(decode->count, size) * sizeof *values);
    for (uint64_t at = decode->first, count; values && at < end; at += count) {
        count = min_u64(end - at, size - at % size);
        if (!tensor_decode_floats(derived->parts.items[at / size], at % size, count, values, decode->err))
            return false;
        decode_emit(decode, at, values, count);
    }
    return values;
}

static bool check_floats(const Tensor *inner, Error *err)
{
    return (!inner->error && !tensor_is_integer(inner)) ||
           fail(err, "tensor %s: %s", inner->name, inner->error ? inner->error : "it holds integers; expected floats");
}

static Tensor *derive(const Derived *derived, const Decoder *decoder, Arena *arena, Error *err)
{
    Tensor *tensor = check_floats(derived->inner, err) ? tensor_keep(derived->inner, arena, err) : NULL;
    if (!tensor)
        return NULL;
    tensor->decoder = decoder;
    tensor->layout = arena_copy(arena, derived, sizeof *derived, err);
    return tensor->layout ? tensor : NULL;
}

const Tensor *derived_slice(const Tensor *inner, uint64_t index, Arena *arena, Error *err)
{
    static const Decoder decoder = {working_bytes, decode_slice};
    if (!inner)
        return NULL;
    if (!inner->shape.rank || index >= inner->shape.dims[0])
        return fail_null(err, "tensor %s: its shape %s has no slice %" PRIu64, inner->name,
                         shape_text(&inner->shape).text, index);
    Shape shape = {.rank = inner->shape.rank - 1};
    for (unsigned i = 0; i < shape.rank; i++)
        shape.dims[i] = inner->shape.dims[i + 1];
    Tensor *slice = derive(&(Derived){.inner = inner, .start = index * shape_elements(&shape)}, &decoder, arena, err);
    if (slice) {
        slice->shape = shape;
        slice->stored_bytes /= inner->shape.dims[0];
    }
    return slice;
}

const Tensor *derived_sum(const Tensor *inner, float addend, Arena *arena, Error *err)
{
    static const Decoder decoder = {working_bytes, decode_sum};
    return inner ? derive(&(Derived){.inner = inner, .addend = addend}, &decoder, arena, err) : NULL;
}

const Tensor *derived_product(const Tensor *inner, const Array *factors, Arena *arena, Error *err)
{
    static const Decoder decoder = {product_working_bytes, decode_product};
    if (!inner)
        return NULL;
    const uint64_t run = max_u64(shape_elements(&inner->shape) / shape_elements(&factors->shape), 1);
    Tensor *tensor = derive(&(Derived){.inner = inner, .factors = factors, .row_elements = run}, &decoder, arena, err);
    if (tensor)
        tensor->stored_bytes += factors->span.bytes;
    return tensor;
}

const Tensor *derived_reshape(const Tensor *inner, const Shape *shape, Arena *arena, Error *err)
{
    Tensor *tensor = inner ? tensor_keep(inner, arena, err) : NULL;
    if (tensor)
        tensor->shape = *shape;
    return tensor;
}

const Tensor *derived_deinterleave(const Tensor *inner, uint64_t run_rows, Arena *arena, Error *err)
{
    static const Decoder decoder = {working_bytes, decode_deinterleaved};
    if (!inner)
        return NULL;
    const uint64_t rows = inner->shape.rank ? inner->shape.dims[0] : 0;
    if (!rows || !run_rows || run_rows % 2 || rows % run_rows)
        return fail_null(err, "tensor %s: its shape %s does not divide into even runs of %" PRIu64 " rows", inner->name,
                         shape_text(&inner->shape).text, run_rows);
    const uint64_t width = shape_elements(&inner->shape) / rows;
    if (run_rows * width > LIMIT_WORKING_BYTES / 16)
        return fail_null(err, "tensor %s: a run of %" PRIu64 " rows is past the limit for one page", inner->name,
                         run_rows);
    Tensor *tensor =
        derive(&(Derived){.inner = inner, .row_elements = width, .run_rows = run_rows}, &decoder, arena, err);
    if (tensor)
        tensor->granule = max_u64(run_rows * width, 1);
    return tensor;
}

const Tensor *derived_concatenate(const List *parts, const Shape *shape, Arena *arena, Error *err)
{
    static const Decoder decoder = {parts_working_bytes, decode_parts};
    const Tensor *first = parts->items[0];
    if (shape_elements(shape) > LIMIT_ELEMENTS)
        return as_null(fail_as(err, ERROR_LIMIT, "tensor %s: joined with others, it is past the limit", first->name));
    Tensor *tensor = derive(&(Derived){.inner = first, .parts = *parts}, &decoder, arena, err);
    if (!tensor)
        return NULL;
    tensor->shape = *shape;
    tensor->stored_bytes = 0;
    list_each (const Tensor, part, parts) {
        if (!check_floats(part, err))
            return NULL;
        if (!shape_equal(&part->shape, &first->shape))
            return fail_null(err, "tensor %s: its shape is %s; expected %s, as in %s", part->name,
                             shape_text(&part->shape).text, shape_text(&first->shape).text, first->name);
        tensor->stored_bytes += part->stored_bytes;
    }
    return tensor;
}
