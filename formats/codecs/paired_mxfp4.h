/* MXFP4 as Ollama first wrote gpt-oss: under a type id that ggml had retired, and with another order of nibbles. */
#pragma once

#include "tensor/tensor.h"

enum { GGML_PAIRED_MXFP4 = 4, GGML_MXFP4 = 39 };

/* The array must outlive the tensor. */
Tensor paired_mxfp4_tensor(const Array *array);
