/* AWQ's modules, which AutoRound writes too. */
#pragma once

#include "formats/codecs/qweight.h"

typedef struct {
    TileLayout layout;
    bool is_signed;
    int64_t group_size; /* -1 for a whole row; 0 if modules differ, and their scales show it */
} AwqSettings;

bool awq_take_modules(const Quantized *quantized, AwqSettings settings);
