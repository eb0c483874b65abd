/* Shows a tensor's values on a terminal, for `qfs cat`. */
#pragma once

#include "tensor/tensor.h"

/* Prints a tensor as numpy would: whole if it is small, else the edges of each axis. Floats are rounded to `dtype`. */
bool preview_print(const Tensor *tensor, ElementType dtype, Error *err);
