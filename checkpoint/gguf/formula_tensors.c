#include "checkpoint/gguf/formula_tensors.h"

#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "checkpoint/gguf/stored.h"
#include "tensor/decode.h"
#include "tensor/derived.h"
#include "tensor/rearranged.h"

#define ARENA_AND_ERROR(call) (call)->translation->checkpoint->arena, (call)->translation->err

/* Makes the tensor the result. NULL is a failure that has been reported. */
static bool give(const Tensor *tensor, Value *out)
{
    *out = (Value){.kind = VALUE_TENSOR, .tensor = tensor};
    return tensor;
}

static const Tensor *tensor_argument(const Call *call, unsigned index)
{
    const FormulaNode *operand = call->formula->operands[index];
    if (!call->arguments[index].tensor)
        return fail_null(call->translation->err, "%.*s is not a tensor", operand->length, operand->text);
    return call->arguments[index].tensor;
}

/* Gives the arguments from `first` up to `end` as sizes. */
static bool size_arguments(const Call *call, unsigned first, unsigned end, Shape *sizes)
{
    *sizes = (Shape){0};
    for (unsigned i = first; i < end; i++) {
        int64_t size;
        if (!call_integer(call, i, LIMIT_ELEMENTS, &size))
            return false;
        sizes->dims[sizes->rank++] = (uint64_t)size;
    }
    return true;
}

/* Sees the tensor as [outer, rows, columns, the rest], and swaps the middle two. */
static const Tensor *swapped(const Call *call, const Tensor *tensor, uint64_t outer, uint64_t rows, uint64_t columns)
{
    const uint64_t rest = shape_elements(&tensor->shape) / max_u64(size_mul(outer, size_mul(rows, columns)), 1);
    return derived_permute(tensor, &SHAPE(outer, rows, columns, rest), 1, &tensor->shape, ARENA_AND_ERROR(call));
}

bool formula_take_tensor(const Call *call, Value *out, bool *is_interleaved)
{
    Translation *translation = call->translation;
    const GgufMapping *mapping = translation->mapping;
    char name[WORD_BYTES];
    snprintf(name, sizeof name, "%s%s", call->formula->name, translation->position.suffix);
    *is_interleaved =
        mapping->has_interleaved_heads && (text_starts_with(name, "attn_q.") || text_starts_with(name, "attn_k."));
    const bool is_bias = !strcmp(translation->position.suffix, ".bias");
    Shape shape;
    if (!size_arguments(call, 0, is_bias ? 1 : call->formula->count, &shape))
        return false;
    const Tensor *tensor = gguf_take_tensor(translation, name, &shape);
    /* ssm_norm, in linear attention, is the one norm to which the converter does not add 1. */
    if (mapping->has_norms_plus_one && text_ends_with(name, "norm.weight") && strcmp(name, "ssm_norm.weight"))
        return give(derived_sum(tensor, -1, ARENA_AND_ERROR(call)), out);
    return give(tensor, out);
}

bool formula_deinterleave(const Call *call, const Tensor *tensor, int64_t half_head, Value *out)
{
    return give(swapped(call, tensor, tensor->shape.dims[0] / 2 / half_head, half_head, 2), out);
}

/* has(whole name) tells whether the file has that tensor. */
static bool has(const Call *call, Value *out)
{
    *out = value_boolean(gguf_has_tensor(call->translation, call->formula->name));
    return true;
}

/* dim(whole name, axis) gives the length of an axis. */
static bool dim(const Call *call, Value *out)
{
    const char *name = call->formula->name;
    const Tensor *tensor = gguf_find_tensor(call->translation, name);
    if (!tensor && *name == '/')
        return fail(call->translation->err, "tensor %s is missing", name + 1);
    if (!tensor)
        return fail(call->translation->err, "tensor %s%s is missing", call->translation->position.stored_prefix, name);
    int64_t axis;
    if (!call_integer(call, 0, LIMIT_RANK - 1, &axis))
        return false;
    *out = (Value){.kind = VALUE_INTEGER, .number = axis < tensor->shape.rank ? (double)tensor->shape.dims[axis] : 1};
    return true;
}

/* size(t, axis) gives the length of an axis of any tensor, stored or derived. */
static bool size(const Call *call, Value *out)
{
    const Tensor *tensor = tensor_argument(call, 0);
    int64_t axis;
    if (!tensor || !call_integer(call, 1, (int64_t)tensor->shape.rank - 1, &axis))
        return false;
    *out = value_integer((int64_t)tensor->shape.dims[axis]);
    return true;
}

/* transpose(t) swaps the last two axes, and leaves a bias alone. */
static bool transpose(const Call *call, Value *out)
{
    const Tensor *tensor = tensor_argument(call, 0);
    if (tensor && tensor->shape.rank == 1)
        return give(tensor, out);
    return give(derived_transpose(tensor, ARENA_AND_ERROR(call)), out);
}

/* reshape(t, sizes...) gives the same values another shape. Without sizes, the result has no axes. */
static bool reshape(const Call *call, Value *out)
{
    Shape shape;
    if (!size_arguments(call, 1, call->formula->count, &shape))
        return false;
    return give(derived_reshape(tensor_argument(call, 0), &shape, ARENA_AND_ERROR(call)), out);
}

/* flatten(t) makes a matrix of a stack of matrices, one below the other. */
static bool flatten(const Call *call, Value *out)
{
    const Tensor *tensor = tensor_argument(call, 0);
    if (!tensor)
        return false;
    const uint64_t *dims = tensor->shape.dims;
    return give(derived_reshape(tensor, &SHAPE(size_mul(dims[0], dims[1]), dims[2]), ARENA_AND_ERROR(call)), out);
}

/* swap(t, outer, rows, columns) sees t as [outer, rows, columns, the rest], and swaps the middle two axes. */
static bool swap(const Call *call, Value *out)
{
    Shape sizes;
    const Tensor *tensor = tensor_argument(call, 0);
    if (!tensor || !size_arguments(call, 1, 4, &sizes))
        return false;
    return give(swapped(call, tensor, sizes.dims[0], sizes.dims[1], sizes.dims[2]), out);
}

/* rows(t, first, count) takes a range of the first axis. */
static bool rows(const Call *call, Value *out)
{
    Shape range;
    if (!size_arguments(call, 1, 3, &range))
        return false;
    return give(derived_narrow(tensor_argument(call, 0), 0, range.dims[0], range.dims[1], ARENA_AND_ERROR(call)), out);
}

/* flip(t) reverses the order of a few rows, such as the taps of a kernel. */
static bool flip(const Call *call, Value *out)
{
    enum { MAX_ROWS = 64 };
    const Tensor *tensor = tensor_argument(call, 0);
    if (!tensor)
        return false;
    const uint64_t count = tensor->shape.dims[0];
    if (!count || count > MAX_ROWS)
        return fail(call->translation->err, "tensor %s has %" PRIu64 " rows to reverse; expected 1 to %d", tensor->name,
                    count, MAX_ROWS);
    const uint64_t length = shape_elements(&tensor->shape) / count;
    Box boxes[MAX_ROWS];
    for (uint64_t i = 0; i < count; i++)
        boxes[i] = box_of_run(tensor, (count - 1 - i) * length, i * length, length);
    return give(rearranged_create(boxes, count, &tensor->shape, ARENA_AND_ERROR(call)), out);
}

/* pad(t, count) puts rows of zeros first. */
static bool pad(const Call *call, Value *out)
{
    enum { MAX_PADDING = 1 << 16 };
    int64_t count;
    const Tensor *tensor = tensor_argument(call, 0);
    if (!tensor || !call_integer(call, 1, MAX_PADDING, &count))
        return false;
    Shape shape = tensor->shape;
    shape.dims[0] += (uint64_t)count;
    const uint64_t kept = shape_elements(&tensor->shape);
    const Box box = box_of_run(tensor, 0, shape_elements(&shape) - kept, kept);
    return give(count ? rearranged_create(&box, 1, &shape, ARENA_AND_ERROR(call)) : tensor, out);
}

/* join(axis, t...) puts tensors end to end on an axis; weave(axis, pieces, t...) takes a piece of each in turn. */
static bool join(const Call *call, Value *out)
{
    const bool is_woven = call_is(call, "weave");
    const unsigned first = is_woven ? 2 : 1;
    const unsigned count = call->formula->count - first;
    const Tensor *parts[MAX_ARGUMENTS];
    Shape sizes;
    Shape shape = {0};
    if (!size_arguments(call, 0, first, &sizes))
        return false;
    const uint64_t axis = sizes.dims[0];
    uint64_t length = 0;
    uint64_t turns = is_woven ? sizes.dims[1] : 1;
    for (unsigned i = 0; i < count; i++) {
        parts[i] = tensor_argument(call, first + i);
        if (!parts[i])
            return false;
        shape = parts[i]->shape;
        length += shape.dims[axis];
        shape.dims[axis] = parts[0]->shape.dims[axis];
        if (!shape_equal(&shape, &parts[0]->shape))
            return fail(call->translation->err, "tensor %s of shape %s cannot be joined with %s of shape %s",
                        parts[i]->name, shape_text(&parts[i]->shape).text, parts[0]->name,
                        shape_text(&parts[0]->shape).text);
    }
    shape.dims[axis] = length;
    for (unsigned i = 0; i < axis; i++)
        turns *= shape.dims[i];
    return give(derived_join(parts, count, turns, &shape, ARENA_AND_ERROR(call)), out);
}

/* add(t, x) adds a number to every value. */
static bool add(const Call *call, Value *out)
{
    return give(derived_sum(tensor_argument(call, 0), (float)call->arguments[1].number, ARENA_AND_ERROR(call)), out);
}

/* Undoing a change that the converter never made would give NaN, so the signs of a few values are checked. */
static bool check_sign(const Call *call, const Tensor *tensor, float sign)
{
    float values[256];
    const uint64_t count = min_u64(shape_elements(&tensor->shape), COUNT_OF(values));
    if (!tensor_read_floats(tensor, 0, count, values, call->translation->err))
        return false;
    for (uint64_t i = 0; i < count; i++) {
        if (!(values[i] * sign >= 0))
            return fail(call->translation->err, "tensor %s holds %g; expected %s numbers", tensor->name, values[i],
                        sign < 0 ? "negative" : "positive");
    }
    return true;
}

/* log_of_negative(t) gives log(-t). */
static bool log_of_negative(const Call *call, Value *out)
{
    const Tensor *tensor = tensor_argument(call, 0);
    if (!tensor || !check_sign(call, tensor, -1))
        return false;
    return give(derived_log_of_negative(tensor, ARENA_AND_ERROR(call)), out);
}

/* inverse_softplus(t) gives log(exp(t) - 1). */
static bool inverse_softplus(const Call *call, Value *out)
{
    const Tensor *tensor = tensor_argument(call, 0);
    if (!tensor || !check_sign(call, tensor, 1))
        return false;
    return give(derived_inverse_softplus(tensor, ARENA_AND_ERROR(call)), out);
}

const Function formula_tensor_functions[] = {
    {"has", has, ARGUMENTS(1, 1), .takes_key = true},
    {"dim", dim, ARGUMENTS(2, 2), .takes_key = true},
    {"size", size, ARGUMENTS(2, 2)},
    {"flatten", flatten, ARGUMENTS(1, 1)},
    {"transpose", transpose, ARGUMENTS(1, 1)},
    {"reshape", reshape, ARGUMENTS(1, MAX_ARGUMENTS)},
    {"swap", swap, ARGUMENTS(4, 4)},
    {"rows", rows, ARGUMENTS(3, 3)},
    {"flip", flip, ARGUMENTS(1, 1)},
    {"pad", pad, ARGUMENTS(2, 2)},
    {"join", join, ARGUMENTS(3, MAX_ARGUMENTS)},
    {"weave", join, ARGUMENTS(4, MAX_ARGUMENTS)},
    {"add", add, ARGUMENTS(2, 2)},
    {"log_of_negative", log_of_negative, ARGUMENTS(1, 1)},
    {"inverse_softplus", inverse_softplus, ARGUMENTS(1, 1)},
    {0},
};
