/* An output head that a runtime saved although the model ties it to the embedding. */
#pragma once

#include "tensor/model.h"

/* Whether the tensor is such a copy, which the original checkpoint does not have. */
bool is_tied_head(const Model *model, const Tensor *tensor);
