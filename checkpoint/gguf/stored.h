/* A GGUF file's tensors as a mapping asks for them, whichever of them the converter joined or split. */
#pragma once

#include "checkpoint/gguf/translation.h"

/* Names follow the prefix of the translation's position, unless they start with a slash. */

/* The tensor that is stored under just that name, or NULL. */
const Tensor *gguf_find_tensor(const Translation *translation, const char *name);
/* Tells whether the tensor is stored, by itself or as part of a fused one. */
bool gguf_has_tensor(const Translation *translation, const char *name);
/* Takes a float tensor that must exist and have the shape, but for axes of length 1. */
const Tensor *gguf_take_tensor(Translation *translation, const char *text, const Shape *shape);
/* Fails if a tensor is left over, but for those of the `predicting` layers that follow the model's own. */
bool gguf_check_tensors_taken(const Translation *translation, int64_t layers, int64_t predicting);
