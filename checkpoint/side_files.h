/* The files that a checkpoint takes over unchanged: tokenizer, generation and preprocessor settings, custom code. */
#pragma once

#include "checkpoint/checkpoint.h"

/* Adds the side files of `owner`, which is the model, its base or its adapter. A file that cannot be passed on is left
 * out with a warning. */
bool side_files_add(Checkpoint *checkpoint, Model *model, const Model *owner, Error *err);
