/* Tensors that are stored as plain arrays. */
#pragma once

#include "tensor/tensor.h"

/* Describes a tensor that is stored as the array, which must outlive it. */
Tensor tensor_from_array(const Array *array);
/* Returns the array behind such a tensor, or NULL for any other. */
const Array *tensor_array(const Tensor *tensor);
bool tensor_is_integer(const Tensor *tensor);
/* Fails for integers, and for a tensor that cannot be decoded. */
bool tensor_check_floats(const Tensor *tensor, Error *err);
/* Returns the type that this tensor has in a view of `wanted` floats. Integers stay as they are. */
ElementType tensor_type_in_view(const Tensor *tensor, ElementType wanted);
/* Returns the type in which a read loses nothing. That is f32, except for plain arrays of integers or f64. */
ElementType tensor_exact_type(const Tensor *tensor);
/* Returns the float type in which the values were stored, even if they have moved since. For a tensor that was not
 * stored as such floats, it is TYPE_UNKNOWN. */
ElementType tensor_stored_float_type(const Tensor *tensor);
/* Makes a tensor of u8 from a file's bytes. */
const Tensor *tensor_from_source(const Source *source, Arena *arena, Error *err);
