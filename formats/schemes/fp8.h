/* FP8's modules, which other schemes have too: AutoRound writes them, and a quantizer of experts copies them. */
#pragma once

#include "formats/schemes/common/scheme.h"

/* The settings that such a copy keeps. */
#define FP8_BLOCK_SETTINGS "weight_block_size store_dtype expert_dtype fmt scale_fmt"

/* Takes all modules that are left, so a scheme calls it after taking its own. */
bool fp8_take_modules(const Quantized *quantized);
