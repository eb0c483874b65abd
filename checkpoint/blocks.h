/* Whether a checkpoint has every block that its config counts. A loader would fill a missing one at random, and run. */
#pragma once

#include "tensor/model.h"

/* Withholds the checkpoint if the model, or a component of it, lacks a block or has no tensors at all. Call it once the
 * base has filled the gaps. */
bool blocks_check(Model *model, Error *err);
