/* Tensors that are stored as plain arrays. */
#pragma once

#include "tensor/tensor.h"

/* A tensor that is stored as the array, which must outlive it. */
Tensor tensor_from_array(const Array *array);
/* The array behind such a tensor, or NULL. */
const Array *tensor_array(const Tensor *tensor);
bool tensor_is_integer(const Tensor *tensor);
/* Fails for integers, and for a tensor that cannot be decoded. */
bool tensor_check_floats(const Tensor *tensor, Error *err);
/* What a view of `wanted` floats holds for this tensor: integers stay as they are. */
ElementType tensor_type_in_view(const Tensor *tensor, ElementType wanted);
/* The type in which a read loses nothing: f32, but for plain arrays of integers or f64. */
ElementType tensor_exact_type(const Tensor *tensor);
/* The float type that the tensor's values were stored in, unquantized, even if they have moved since; or TYPE_UNKNOWN.
 */
ElementType tensor_stored_float_type(const Tensor *tensor);
/* A file's bytes, as a tensor of u8. */
const Tensor *tensor_from_source(const Source *source, Arena *arena, Error *err);
