/* The derived tensors that move values. */
#include "tensor/derived.h"

#include "base/scope.h"
#include "tensor/rearranged.h"

static bool check_elements(const Tensor *inner, uint64_t count, const Shape *shape, Error *err)
{
    if (count == shape_elements(shape))
        return true;
    return fail(err, "tensor %s: its shape %s does not make one of %s", inner->name, shape_text(&inner->shape).text,
                shape_text(shape).text);
}

static uint64_t elements_from(const Shape *shape, unsigned axis)
{
    uint64_t count = 1;
    for (; axis < shape->rank; axis++)
        count = size_mul(count, shape->dims[axis]);
    return count;
}

static uint64_t elements_before(const Shape *shape, unsigned axis)
{
    Shape outer = *shape;
    outer.rank = axis;
    return shape_elements(&outer);
}

const Tensor *derived_reshape(const Tensor *inner, const Shape *shape, Arena *arena, Error *err)
{
    return derived_join(&inner, 1, 1, shape, arena, err);
}

const Tensor *derived_zeros(const Tensor *like, const Shape *shape, Arena *arena, Error *err)
{
    const Box nothing = box_of_run(like, 0, 0, 0);
    return rearranged_create(&nothing, 1, shape, arena, err);
}

static const Tensor *cut(const Tensor *inner, unsigned axis, uint64_t first, uint64_t count, const Shape *shape,
                         Arena *arena, Error *err)
{
    const Shape *whole = &inner->shape;
    if (axis >= whole->rank || size_add(first, count) > whole->dims[axis])
        return fail_null(err, "tensor %s: its shape %s has no %" PRIu64 " slices from %" PRIu64 " on axis %u",
                         inner->name, shape_text(whole).text, count, first, axis);
    const uint64_t step = elements_from(whole, axis + 1);
    const uint64_t run = count * step;
    const Box box = {
        .source = inner,
        .from = first * step,
        .rank = 2,
        .axes = {{.length = elements_before(whole, axis), .from_stride = elements_from(whole, axis), .to_stride = run},
                 {.length = run, .from_stride = 1, .to_stride = 1}},
    };
    return rearranged_create(&box, 1, shape, arena, err);
}

const Tensor *derived_slice(const Tensor *inner, uint64_t index, Arena *arena, Error *err)
{
    if (!inner)
        return NULL;
    Shape shape = {0};
    for (unsigned axis = 1; axis < inner->shape.rank; axis++)
        shape.dims[shape.rank++] = inner->shape.dims[axis];
    return cut(inner, 0, index, 1, &shape, arena, err);
}

const Tensor *derived_narrow(const Tensor *inner, unsigned axis, uint64_t first, uint64_t count, Arena *arena,
                             Error *err)
{
    if (!inner)
        return NULL;
    Shape shape = inner->shape;
    /* cut() refuses an axis that the tensor lacks. Until then, the index only has to stay inside the array. */
    shape.dims[axis % LIMIT_RANK] = count;
    return cut(inner, axis, first, count, &shape, arena, err);
}

const Tensor *derived_permute(const Tensor *inner, const Shape *view, unsigned axis, const Shape *shape, Arena *arena,
                              Error *err)
{
    if (!inner)
        return NULL;
    const uint64_t elements = shape_elements(&inner->shape);
    if (!check_elements(inner, elements, view, err) || !check_elements(inner, elements, shape, err))
        return NULL;
    const uint64_t rows = view->dims[axis];
    const uint64_t columns = view->dims[axis + 1];
    const uint64_t run = elements_from(view, axis + 2);
    const uint64_t plane = elements_from(view, axis);
    const Box box = {
        .source = inner,
        .rank = 4,
        .axes = {{.length = elements_before(view, axis), .from_stride = plane, .to_stride = plane},
                 {.length = columns, .from_stride = run, .to_stride = rows * run},
                 {.length = rows, .from_stride = columns * run, .to_stride = run},
                 {.length = run, .from_stride = 1, .to_stride = 1}},
    };
    return rearranged_create(&box, 1, shape, arena, err);
}

const Tensor *derived_transpose(const Tensor *inner, Arena *arena, Error *err)
{
    if (!inner)
        return NULL;
    Shape shape = inner->shape;
    if (shape.rank < 2)
        return fail_null(err, "tensor %s: its shape is %s; expected a matrix", inner->name, shape_text(&shape).text);
    const unsigned axis = shape.rank - 2;
    shape.dims[axis] = inner->shape.dims[axis + 1];
    shape.dims[axis + 1] = inner->shape.dims[axis];
    return derived_permute(inner, &inner->shape, axis, &shape, arena, err);
}

const Tensor *derived_join(const Tensor *const *parts, size_t count, uint64_t turns, const Shape *shape, Arena *arena,
                           Error *err)
{
    for (size_t i = 0; i < count; i++) {
        if (!parts[i])
            return NULL;
    }
    AUTO_FREE Box *boxes = malloc(count * sizeof *boxes);
    if (!boxes)
        return as_null(fail_memory(err));
    uint64_t taken = 0;
    for (size_t i = 0; i < count; i++) {
        const uint64_t elements = shape_elements(&parts[i]->shape);
        if (!turns || elements % turns)
            return fail_null(err, "tensor %s: its shape %s does not divide into %" PRIu64 " pieces", parts[i]->name,
                             shape_text(&parts[i]->shape).text, turns);
        const uint64_t piece = elements / turns;
        boxes[i] = (Box){
            .source = parts[i],
            .to = taken,
            .rank = 2,
            .axes = {{.length = turns, .from_stride = piece, .to_stride = shape_elements(shape) / turns},
                     {.length = piece, .from_stride = 1, .to_stride = 1}},
        };
        taken = size_add(taken, piece);
    }
    if (!check_elements(parts[0], size_mul(taken, turns), shape, err))
        return NULL;
    return rearranged_create(boxes, count, shape, arena, err);
}

const Tensor *derived_concatenate(const List *parts, const Shape *shape, Arena *arena, Error *err)
{
    const Tensor *first = parts->items[0];
    list_each (const Tensor, part, parts) {
        if (!shape_equal(&part->shape, &first->shape))
            return fail_null(err, "tensor %s: its shape is %s; expected %s, as in %s", part->name,
                             shape_text(&part->shape).text, shape_text(&first->shape).text, first->name);
    }
    return derived_join((const Tensor *const *)parts->items, parts->count, 1, shape, arena, err);
}
