/* Cellpose-SAM WQuant: a JSON manifest of quantized layers, and one safetensors file. */
#pragma once

#include "formats/layouts/symmetric/matrix.h"
#include "tensor/model.h"

/* Adds a SymmetricMatrix for each of the manifest's replacements, and takes its codes and scales from the store.
 * `path` is the manifest's. */
bool cellpose_find_layers(const json_t *replacements, const char *path, Store *store, List *matrices, Arena *arena,
                          Error *err);
/* Adds a tensor for a matrix that has its layout, and that outlives the model. */
bool cellpose_add_matrix(Model *model, const SymmetricMatrix *matrix, Error *err);
