/* Marlin's layout, which GPTQ and AWQ both write. */
#pragma once

#include "formats/schemes/common/scheme.h"

/* The arguments are the suffixes of those parts. */
bool marlin_take_modules(const Quantized *quantized, const char *codes, const char *scales);
