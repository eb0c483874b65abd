/* Codes that no Recipe decodes, since they reach their scale by a way that qfs does not follow. They must not pass for
 * weights, nor for the graph's own integers. */
#pragma once

#include "formats/containers/onnx.h"

/* Puts in the table, under the name of each such array, why it cannot be decoded. Call it after onnx_find_recipes(). */
bool onnx_find_stray_codes(const OnnxGraph *graph, NameTable *reasons, Arena *arena, Error *err);
