/* The original names of ONNX initializers. An exporter stores a linear layer's weight transposed, under a name of its
 * own, and only the node that uses it says what it was. */
#pragma once

#include "formats/layouts/onnx/operators.h"

/* Adds every array that holds codes or is not taken. `strays` is from onnx_find_stray_codes(). */
bool onnx_add_tensors(Model *model, OnnxGraph *graph, const NameTable *recipes, const NameTable *strays, Error *err);
