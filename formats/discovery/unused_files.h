/* The weights in a model's folder, and below it, that are no part of the model. */
#pragma once

#include "tensor/model.h"

/* Warns of each weights file and each subfolder with weights that is not shown, unless it is a second copy or training
 * state. `offered` has the paths in the folder that are shown otherwise than as tensors: as variants, or as side files.
 */
bool unused_files_warn(Model *model, const List *offered, Error *err);
/* Whether a file of that name holds weights. */
bool unused_files_is_weights(const char *name);
