/* Reads the files that torch.save writes, without running any of the code that their pickles name. */
#pragma once

#include "tensor/store.h"

/* Whether the file starts as torch.save's do, in either of its formats. */
bool pytorch_sniff(const Source *source, bool *is_pytorch, Error *err);
/* Adds the tensors of the file's state dict, and its other weights as omissions. A name that the store has already is
 * an error. */
bool pytorch_add_file(Store *store, const Source *source, Arena *arena, Error *err);
