/* Sparse modules of compressed-tensors. */
#pragma once

#include "formats/schemes/common/scheme.h"

/* Puts a P.weight in the store for each P.bitmask, and lists those modules. */
bool bitmask_expand_modules(const Quantized *quantized, List *modules);
/* Adds the modules that were not quantized, and gives all their true sizes. Call it after adding the quantized ones. */
bool bitmask_add_modules(const Quantized *quantized, const List *modules);
