/* The functions of formulas that give tensors of integers. transformers keeps its tables of indices in int64, and the
 * converter narrows them, or moves them into the metadata. */
#pragma once

#include "checkpoint/gguf/formula.h"

extern const Function formula_integer_functions[];
