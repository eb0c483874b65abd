/* The functions of formulas that take tensors, and undo what the converter did to them. */
#pragma once

#include "checkpoint/gguf/formula_value.h"

extern const Function formula_tensor_functions[];

/* Takes the stored tensor of NAME[A, B...]. If its heads are interleaved, the caller must deinterleave them. */
bool formula_take_tensor(const Call *call, Value *out, bool *is_interleaved);
bool formula_deinterleave(const Call *call, const Tensor *tensor, int64_t half_head, Value *out);
