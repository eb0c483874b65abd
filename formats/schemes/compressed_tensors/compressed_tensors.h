/* The modules of compressed-tensors, which AutoRound writes too. */
#pragma once

#include "formats/schemes/common/scheme.h"
#include "formats/schemes/compressed_tensors/config.h"

bool compressed_take_modules(const Quantized *quantized, const CompressedConfig *config);
/* Takes each module that has a weight_packed as NVFP4. This serves models of other schemes, without config groups. */
bool compressed_take_nvfp4_modules(const Quantized *quantized);
