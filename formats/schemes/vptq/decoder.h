/* Decodes a VPTQ layer. */
#pragma once

#include "formats/schemes/vptq/layer.h"

/* Describes the layer's weight for model_add(). The layer must outlive it. */
Tensor vptq_tensor(const char *name, const VptqLayer *layer);
