/* Turns ONNX initializers into a model's tensors, and decodes those that have a Recipe. */
#pragma once

#include "formats/layouts/onnx/operators.h"

/* Returns the rank of the graph's tensor. */
unsigned onnx_rank_of(const Recipe *recipe);
/* Adds that tensor, or with `transposes` its transpose. */
bool onnx_add_weight(Model *model, Store *store, const Recipe *recipe, const char *name, bool transposes, Error *err);
/* Does as onnx_add_weight() for an initializer that is not quantized. */
bool onnx_add_plain(Model *model, Array *array, const char *name, bool transposes, Error *err);
/* Lists codes that have no Recipe, with the reason why they cannot be decoded. */
bool onnx_add_undecodable(Model *model, const Array *codes, const char *reason, Error *err);
