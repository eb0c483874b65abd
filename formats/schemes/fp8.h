/* FP8's modules, which AutoRound writes too. */
#pragma once

#include "formats/schemes/common/scheme.h"

bool fp8_take_modules(const Quantized *quantized);
