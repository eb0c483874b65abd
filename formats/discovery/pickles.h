/* Which PyTorch files of a folder are the model, if it has no safetensors. */
#pragma once

#include "io/folder.h"

bool pickles_is_name(const char *name);
bool pickles_is_index(const char *name);
/* Whether the file is one that a trainer saves beside the weights, such as its optimizer. */
bool pickles_is_training_state(const char *name);
/* Sets `*chosen` to an index or a file, or to NULL. Fails if there are several and nothing says which. */
bool pickles_choose(const Folder *folder, const char **chosen, Error *err);
