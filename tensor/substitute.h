/* Carries new values of derived tensors back to the tensors that they came from. */
#pragma once

#include "base/list.h"
#include "tensor/tensor.h"

typedef struct {
    const Tensor *tensor, *replacement;
} Substitution;

/* Each of `changes` is for one of the tensors `ends`, or for one that derived.h made of those, and no two share a
 * value. Adds to `results`, in `scratch`, a Substitution for each end that is affected. Only an end itself can change
 * its shape. */
bool substitute_back(const List *changes, const List *ends, List *results, Arena *scratch, Arena *arena, Error *err);
