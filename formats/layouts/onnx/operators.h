/* The operators that turn an ONNX initializer into floats. */
#pragma once

#include "formats/containers/onnx.h"
#include "tensor/model.h"

/* How a node decodes its codes. */
typedef struct {
    enum { FORM_AFFINE, FORM_ROWS, FORM_BNB4 } form;
    const Array *codes, *scales, *zeros;
    int64_t axis, block; /* only FORM_AFFINE has an axis; a block of 0 is the whole of the other axes */
    int64_t rows, columns, bits, table;
    bool is_transposed; /* the rows are the columns of the graph's tensor */
} Recipe;

/* Puts a Recipe in the table for each initializer that holds codes, and takes it and its parts. Hides the scales of
 * activations. Fails if codes go to an operator that qfs does not know. */
bool onnx_find_recipes(const OnnxGraph *graph, NameTable *recipes, Arena *arena, Error *err);
