/* The modules of compressed-tensors, which AutoRound writes too. */
#pragma once

#include "formats/compressed_tensors/config.h"
#include "formats/scheme.h"

bool compressed_take_modules(const Quantized *quantized, const CompressedConfig *config);
