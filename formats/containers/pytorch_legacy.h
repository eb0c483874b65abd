/* The format of torch.save before PyTorch 1.6: five pickles, and then the storages. */
#pragma once

#include "formats/containers/pytorch_tensor.h"

/* Gives the pickle of what was saved, and tells the reader how to find its storages. */
bool pytorch_legacy_read(PytorchReader *reader, Pickle *saved);
