/* GGUF files whose weights were rotated before they were quantized. The tensor views show them as they are stored. */
#pragma once

#include "formats/containers/gguf_metadata.h"
#include "tensor/model.h"

/* Warns if the metadata speaks of a rotation. PrismML's, under prism.hadamard, goes into Model.rotations for the
 * checkpoint to undo. Any other, or one that is not fully understood, withholds the checkpoint. The model has its
 * tensors already. */
bool gguf_read_rotations(Model *model, const GgufMetadata *metadata, Error *err);

/* Whether the tensor is a rotated ssm_out whose columns are in the original's order, and not in llama.cpp's. */
bool gguf_has_grouped_columns(const Model *model, const char *name);
