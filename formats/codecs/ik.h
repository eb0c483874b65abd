/* Tensors of ik_llama.cpp's block types. */
#pragma once

#include "kernels/ik.h"
#include "tensor/decode.h"

/* Returns NULL if the id is not one of ik_llama.cpp's. */
const IkType *ik_type(uint32_t id);
/* The array must have such a type and the size that ggml_stored_bytes() gives, and must outlive the tensor. */
Tensor ik_tensor(const Array *array);
