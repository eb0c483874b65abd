/* trellis-webgpu-pack: a JSON manifest, and shards without a header. */
#pragma once

#include "formats/layouts/symmetric/matrix.h"
#include "tensor/model.h"

#define TRELLIS_SCHEMA "trellis-webgpu-pack"

/* Fills the model from the manifest of one pack, which is at `path`. */
bool trellis_open_pack(Model *model, const json_t *manifest, const char *path, Error *err);
/* Adds a tensor for a matrix that has its layout, and that outlives the model. */
bool trellis_add_matrix(Model *model, const SymmetricMatrix *matrix, Error *err);
