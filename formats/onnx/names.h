/* The original names of ONNX initializers. An exporter stores a linear layer's weight transposed, under a name of its
 * own, and only the node that uses it says what it was. */
#pragma once

#include "formats/onnx/operators.h"

/* Adds every initializer that holds codes or is not taken. */
bool onnx_add_tensors(Model *model, OnnxGraph *graph, const NameTable *recipes, Error *err);
