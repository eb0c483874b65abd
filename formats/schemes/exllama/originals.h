/* Turns ExLlama's modules, which are padded and may be pieces, back into the original's tensors. */
#pragma once

#include "architectures/registry.h"
#include "formats/schemes/common/matrix.h"

/* A caller sets `quantized` and the steps, which are the multiples that the format pads to. */
typedef struct {
    const Quantized *quantized;
    uint64_t row_step, column_step;
    List pieces;
    NameTable by_name;
} Originals;

/* Returns the facts of the language model's type if qfs knows it, and else those of the model's. */
const ExllamaFacts *originals_facts(const Model *model);
/* Each size is the config's for the module, if that rounds up to the stored size, and otherwise the stored size. */
Shape originals_shape(const Originals *originals, const char *module, uint64_t stored_rows, uint64_t stored_columns);
/* Keeps the weight, and takes the bias. A NULL weight fails and leaves the error alone. */
bool originals_keep(Originals *originals, const Matrix *matrix, const Tensor *weight, uint64_t stored_rows);
/* Joins the pieces, and adds all to the model. */
bool originals_add(Originals *originals, bool is_relaid);
