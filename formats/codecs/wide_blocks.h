/* Q2_0 as PrismML first published it: 128 weights in a block, under the type id that ggml has since given to 64. */
#pragma once

#include "tensor/tensor.h"

enum { GGML_Q2_0 = 42, WIDE_BLOCK_WEIGHTS = 128, WIDE_BLOCK_BYTES = 34 };

/* The array must outlive the tensor. */
Tensor wide_blocks_tensor(const Array *array);
