/* The derived tensors that move values. */
#include "tensor/derived.h"

#include "base/scope.h"
#include "tensor/rearranged.h"

static bool check_elements(const Tensor *inner, uint64_t count, const Shape *shape, Error *err)
{
    return count == shape_elements(shape) || fail(err, "tensor %s: its shape %s does not make one of %s", inner->name,
                                                  shape_text(&inner->shape).text, shape_text(shape).text);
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
        inner, first * step, 0, 2, {{elements_before(whole, axis), elements_from(whole, axis), run}, {run, 1, 1}}};
    return rearranged_create(&box, 1, shape, arena, err);
}

const Tensor *derived_slice(const Tensor *inner, uint64_t index, Arena *arena, Error *err)
{
    Shape shape = {0};
    for (; inner && shape.rank + 1 < inner->shape.rank; shape.rank++)
        shape.dims[shape.rank] = inner->shape.dims[shape.rank + 1];
    return inner ? cut(inner, 0, index, 1, &shape, arena, err) : NULL;
}

const Tensor *derived_narrow(const Tensor *inner, unsigned axis, uint64_t first, uint64_t count, Arena *arena,
                             Error *err)
{
    if (!inner)
        return NULL;
    Shape shape = inner->shape;
    shape.dims[axis % LIMIT_RANK] = count;
    return cut(inner, axis, first, count, &shape, arena, err);
}

const Tensor *derived_permute(const Tensor *inner, const Shape *view, unsigned axis, const Shape *shape, Arena *arena,
                              Error *err)
{
    if (!inner || !check_elements(inner, shape_elements(&inner->shape), view, err) ||
        !check_elements(inner, shape_elements(&inner->shape), shape, err))
        return NULL;
    const uint64_t rows = view->dims[axis];
    const uint64_t columns = view->dims[axis + 1];
    const uint64_t run = elements_from(view, axis + 2);
    const uint64_t plane = elements_from(view, axis);
    const Box box = {inner, .rank = 4,
                     .axes = {{elements_before(view, axis), plane, plane},
                              {columns, run, rows * run},
                              {rows, columns * run, run},
                              {run, 1, 1}}};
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
        const uint64_t piece = turns ? elements / turns : 0;
        if (!turns || elements % turns)
            return fail_null(err, "tensor %s: its shape %s does not divide into %" PRIu64 " pieces", parts[i]->name,
                             shape_text(&parts[i]->shape).text, turns);
        boxes[i] = (Box){parts[i], 0, taken, 2, {{turns, piece, shape_elements(shape) / turns}, {piece, 1, 1}}};
        taken = size_add(taken, piece);
    }
    return check_elements(parts[0], size_mul(taken, turns), shape, err)
               ? rearranged_create(boxes, count, shape, arena, err)
               : NULL;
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
