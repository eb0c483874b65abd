/* What to call a model in the name of a file that is made from it. */
#pragma once

#include "tensor/model.h"

/* Returns the name of the weights' file, less extensions and shard numbers. Where that says nothing, as with
 * model.safetensors, it returns the name of the folder or of the Hugging Face repository. The result is text (see
 * text.h), and never empty. `file` may be NULL, and then the tensors tell which files they are in. */
const char *title_of_model(Model *model, const char *file, Error *err);
