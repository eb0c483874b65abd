/* A rearranged tensor has the values of other tensors, in other places. Slices, joins, permutations and transposes are
 * all of this one kind. */
#pragma once

#include "tensor/tensor.h"

enum { BOX_AXES = 4 };

typedef struct {
    uint64_t length, from_stride, to_stride;
} BoxAxis;

/* A block of a float tensor, and where it goes. Positions and strides count elements. On each side, an axis must step
 * over all those with shorter strides. */
typedef struct {
    const Tensor *source;
    uint64_t from, to;
    unsigned rank;
    BoxAxis axes[BOX_AXES];
} Box;

/* Makes a box of `count` consecutive elements. */
Box box_of_run(const Tensor *source, uint64_t from, uint64_t to, uint64_t count);
uint64_t box_elements(const Box *box);
/* These count the elements from a box's first to its last, gaps included: in the source, and in the result. */
uint64_t box_from_extent(const Box *box);
uint64_t box_to_extent(const Box *box);

/* A later box overwrites an earlier one, and where there is none the value is 0; but boxes with as many elements as the
 * shape must cover it. Takes its name and encoding from the first box. A NULL source fails and leaves `err` alone. */
Tensor *rearranged_create(const Box *boxes, size_t count, const Shape *shape, Arena *arena, Error *err);
/* Returns the boxes of a rearranged tensor, or NULL for any other tensor. */
const Box *rearranged_boxes(const Tensor *tensor, size_t *count);
/* If the tensor merely puts the pieces of another back in their places, as after a cut and a join, returns that other
 * one. Otherwise it returns the tensor itself. */
const Tensor *rearranged_underlying(const Tensor *tensor);
