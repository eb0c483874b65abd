/* Tensors of ggml blocks, which GGUF and UQFF both hold. */
#pragma once

#include "tensor/model.h"

/* Whether qfs can decode that ggml type id, plain types included. */
bool ggml_type_is_known(uint32_t type);
/* These two convert between a ggml type id and an array's `type` and `ggml_type`. */
void ggml_set_type(Array *array, uint32_t type);
uint32_t ggml_type_of(const Array *array);
/* Gives the size of a tensor whose type is known, or is one of ik_llama.cpp's. Fails if the last axis is not whole
 * blocks. */
bool ggml_stored_bytes(uint32_t type, const Shape *shape, uint64_t *bytes, Error *err);
/* Describes a tensor for model_add(), with its layout in the arena. The size of `span` must be what
 * ggml_stored_bytes() gives. */
bool ggml_tensor(const char *name, uint32_t type, const Shape *shape, Span span, Arena *arena, Tensor *out, Error *err);
