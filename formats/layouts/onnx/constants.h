/* The data that nodes hold in their attributes. Most of it is the graph's own, but some exporters keep weights so. */
#pragma once

#include "formats/containers/onnx.h"
#include "tensor/model.h"

/* Hides the constants that cannot be weights, and warns of data that could be and that no array shows. */
bool onnx_review_constants(Model *model, const OnnxGraph *graph, Error *err);
