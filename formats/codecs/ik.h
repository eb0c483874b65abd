/* Tensors of ik_llama.cpp's block types. */
#pragma once

#include "kernels/ik.h"
#include "tensor/decode.h"

/* NULL if the id is none of them. */
const IkType *ik_type(uint32_t id);
/* The array has such a type, and the bytes that ggml_stored_bytes() gives. It must outlive the tensor. */
Tensor ik_tensor(const Array *array);
