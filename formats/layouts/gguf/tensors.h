/* Turns the arrays of GGUF files into a model's tensors. */
#pragma once

#include "formats/containers/gguf.h"
#include "tensor/model.h"

/* `metadata` is the first part's. */
bool gguf_add_tensors(Model *model, const Store *store, const GgufMetadata *metadata, Error *err);
