/* Stacked experts, as mistral.rs and MLX hold them, in the terms of the original checkpoint. */
#pragma once

#include "checkpoint/checkpoint.h"

/* Whether the tensor is X.experts.PROJECTION.PART or X.switch_mlp.PROJECTION.PART, with no expert's number. */
bool experts_is_stack(const Tensor *tensor);
/* Adds each expert of such a tensor, whose `name` has the start that the original has. Fails if it is not known how
 * that model type stores its experts. */
bool experts_add(const Model *model, const char *name, const Tensor *stack, Checkpoint *checkpoint, Error *err);
