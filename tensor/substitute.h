/* Carries new values of derived tensors back to the tensors that they came from. */
#pragma once

#include "base/list.h"
#include "base/names.h"
#include "tensor/tensor.h"

typedef struct {
    const Tensor *tensor, *replacement;
} Substitution;

/* Each of `changes` is for a tensor of `stored` (by name), or for one that derived.h made of those, and no two share a
 * value. Adds to `results` a Substitution for each stored tensor that is affected; its replacement has the name, the
 * encoding and the stored_bytes of the old one. Only a stored tensor itself can change its shape. */
bool substitute_back(const List *changes, const NameTable *stored, List *results, Arena *arena, Error *err);
