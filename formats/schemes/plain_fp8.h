/* An E4M3 P.weight, times a float P.weight_scale for the whole matrix or for each row. Every known writer means the
 * same by those parts, so they are read even where nothing declares a quantization. */
#pragma once

#include "formats/schemes/common/scheme.h"

/* No config can name it, so it is not in the table of schemes. */
extern const Scheme plain_fp8_scheme;

bool plain_fp8_is_in(const Store *store);
