/* Sparse modules of compressed-tensors. */
#pragma once

#include "formats/schemes/common/scheme.h"

/* Puts a P.weight in the store for each P.bitmask, and lists those modules. */
bool bitmask_expand_modules(const Quantized *quantized, List *modules);
/* Once the quantized ones have been added: adds the others, and gives all their true sizes. */
bool bitmask_add_modules(const Quantized *quantized, const List *modules);
