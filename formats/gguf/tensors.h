/* From the tensors that GGUF headers describe to a model's. */
#pragma once

#include "formats/containers/gguf.h"
#include "tensor/model.h"

/* `headers` has a GgufHeader for each part, in order. */
bool gguf_add_tensors(Model *model, const List *headers, Error *err);
