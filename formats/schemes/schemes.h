/* The table of all the quantization schemes that qfs recognizes. */
#pragma once

#include "formats/schemes/common/scheme.h"

/* The table ends with NULL. Where a config declares several schemes, the first is the model's. */
extern const Scheme *const schemes[];

/* Whether an array that is not taken describes itself as the scheme's. */
bool scheme_describes_itself(const Scheme *scheme, const Store *store);
