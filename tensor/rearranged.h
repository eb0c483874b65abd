/* A tensor whose values are those of other tensors, moved. Slices, joins, permutations and transposes are all this. */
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

/* `count` elements in a row. */
Box box_of_run(const Tensor *source, uint64_t from, uint64_t to, uint64_t count);
uint64_t box_elements(const Box *box);
/* The elements from its first to its last: in the source, and in the result. */
uint64_t box_from_extent(const Box *box);
uint64_t box_to_extent(const Box *box);

/* A later box overwrites an earlier one, and where there is none the value is 0; but boxes with as many elements as the
 * shape must cover it. Takes its name and encoding from the first box. A NULL source fails and leaves `err` alone. */
Tensor *rearranged_create(const Box *boxes, size_t count, const Shape *shape, Arena *arena, Error *err);
/* NULL for any other tensor. */
const Box *rearranged_boxes(const Tensor *tensor, size_t *count);
/* The tensor whose pieces this one merely puts back in their places, as after a cut and a join; or else itself. */
const Tensor *rearranged_underlying(const Tensor *tensor);
