/* Tensors that wrap a float tensor, for values that move or change on the way to a checkpoint. Each is rounded
 * once, from the f32 result. A NULL `inner` fails and leaves `err` alone. */
#pragma once

#include "base/list.h"
#include "tensor/tensor.h"

/* inner[index] along the first axis, such as one of several stacked experts. */
const Tensor *derived_slice(const Tensor *inner, uint64_t index, Arena *arena, Error *err);
/* inner + addend. */
const Tensor *derived_sum(const Tensor *inner, float addend, Arena *arena, Error *err);
/* inner * factors[i / run] at flat index i, for a float array that divides `inner` into equal runs. */
const Tensor *derived_product(const Tensor *inner, const Array *factors, Arena *arena, Error *err);
/* The same values in a shape of as many elements. */
const Tensor *derived_reshape(const Tensor *inner, const Shape *shape, Arena *arena, Error *err);
/* Within each run of `run_rows` along the first axis, the even rows and then the odd ones. */
const Tensor *derived_deinterleave(const Tensor *inner, uint64_t run_rows, Arena *arena, Error *err);
/* Tensors of one shape end to end, in a shape of as many elements. The list's items must outlive it. */
const Tensor *derived_concatenate(const List *parts, const Shape *shape, Arena *arena, Error *err);
