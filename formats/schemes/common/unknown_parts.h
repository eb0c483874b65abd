/* What is left of a quantized module once every scheme has taken the parts that it knows. Such a part may be a factor
 * for the input, a rotation or a correction, so the weight cannot be decoded without it. */
#pragma once

#include "tensor/model.h"

/* Makes each quantized tensor undecodable that has such an array in its module. Call it before model_add_rest(). */
bool unknown_parts_review(Model *model, const Store *store, Error *err);
/* Makes one tensor undecodable, because of a part that a format has found by itself. */
bool unknown_parts_reject(Model *model, Tensor *tensor, const char *part, Error *err);
