/* Derived tensors wrap float tensors, for values that move or change on the way to a checkpoint. They compose, and the
 * result is rounded once. A NULL tensor fails and leaves `err` alone. Those that only move values are built on
 * rearranged.h. */
#pragma once

#include "base/list.h"
#include "tensor/tensor.h"

/* Gives the same values another shape, which has as many elements. */
const Tensor *derived_reshape(const Tensor *inner, const Shape *shape, Arena *arena, Error *err);
/* Takes inner[index] along the first axis, such as one of several stacked experts. */
const Tensor *derived_slice(const Tensor *inner, uint64_t index, Arena *arena, Error *err);
/* Takes `count` steps of an axis, starting at `first`. */
const Tensor *derived_narrow(const Tensor *inner, unsigned axis, uint64_t first, uint64_t count, Arena *arena,
                             Error *err);
/* Sees `inner` as `view`, and swaps an axis of that with the next. The result has `shape`. */
const Tensor *derived_permute(const Tensor *inner, const Shape *view, unsigned axis, const Shape *shape, Arena *arena,
                              Error *err);
/* Swaps the last two axes. */
const Tensor *derived_transpose(const Tensor *inner, Arena *arena, Error *err);
/* Cuts each part into `turns` equal pieces, and takes a piece of each part in turn. The result has `shape`. */
const Tensor *derived_join(const Tensor *const *parts, size_t count, uint64_t turns, const Shape *shape, Arena *arena,
                           Error *err);
/* Puts tensors of one shape end to end. `shape` has as many elements as all of them. */
const Tensor *derived_concatenate(const List *parts, const Shape *shape, Arena *arena, Error *err);

/* Gives the numbers of a float or integer array as floats. The Array is copied. */
const Tensor *derived_floats(const Array *array, Arena *arena, Error *err);
/* Computes inner + addend. */
const Tensor *derived_sum(const Tensor *inner, float addend, Arena *arena, Error *err);
/* Computes inner * factor. */
const Tensor *derived_times(const Tensor *inner, float factor, Arena *arena, Error *err);
/* Computes log(-inner). */
const Tensor *derived_log_of_negative(const Tensor *inner, Arena *arena, Error *err);
/* Computes log(exp(inner) - 1). */
const Tensor *derived_inverse_softplus(const Tensor *inner, Arena *arena, Error *err);
/* Computes inner * factors[i / run] at flat index i, for a float array that divides `inner` into equal runs. */
const Tensor *derived_product(const Tensor *inner, const Array *factors, Arena *arena, Error *err);
/* Multiplies or divides each column by its element of a float array, which must outlive the result. */
const Tensor *derived_by_columns(const Tensor *inner, const Array *factors, bool divides, Arena *arena, Error *err);

/* Makes a tensor of zeros, which takes its name and its file from `like`. */
const Tensor *derived_zeros(const Tensor *like, const Shape *shape, Arena *arena, Error *err);
/* Computes inner + addend * scale, and inner * factors, element by element. The caller has checked that the counts
 * agree. */
const Tensor *derived_add(const Tensor *inner, const Tensor *addend, float scale, Arena *arena, Error *err);
const Tensor *derived_multiply(const Tensor *inner, const Tensor *factors, Arena *arena, Error *err);

/* Computes inner + left * right * scale, for factors [R, n] and [n, C], or [E, R, n] and [E, n, C]. The caller has
 * checked that `inner` has as many elements as their product, and that none is empty. If `inner` is such a sum of
 * matrices too, the two become one product. */
const Tensor *derived_low_rank(const Tensor *inner, const Tensor *left, const Tensor *right, float scale, Arena *arena,
                               Error *err);

/* Computes inner + the Kronecker product of two matrices * scale: a copy of `block` for each element of `outer`, times
 * that element. The caller has checked that `inner` has as many elements as the product, and that none is empty. */
const Tensor *derived_kronecker(const Tensor *inner, const Tensor *outer, const Tensor *block, float scale,
                                Arena *arena, Error *err);

/* DoRA's lengths, for the rows of a matrix or for its columns. */
typedef struct {
    const Tensor *lengths;
    bool are_of_columns;
    uint64_t kernel; /* for columns: how many neighbours share a length, as those of a convolution's channel do */
    double epsilon;  /* added to each norm */
} Magnitudes;
/* Scales each row or column to its length. */
const Tensor *derived_with_magnitudes(const Tensor *inner, const Magnitudes *magnitudes, Arena *arena, Error *err);
/* Computes inner + (V - inner) * strength, where V is inner + delta, scaled to the lengths. */
const Tensor *derived_toward_magnitudes(const Tensor *inner, const Tensor *delta, const Magnitudes *magnitudes,
                                        float strength, Arena *arena, Error *err);

/* Returns the tensor that a sum, a logarithm or rotation_undo() wraps, or NULL for any other tensor. */
const Tensor *derived_operand(const Tensor *tensor);
/* Inverts such a tensor: returns the operand that would give it these values. */
const Tensor *derived_solve(const Tensor *tensor, const Tensor *values, Arena *arena, Error *err);
