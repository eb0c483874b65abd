/* AWQ's two GEMV layouts. Nunchaku's modulation layers have the second. */
#pragma once

#include "formats/schemes/common/matrix.h"

/* `group` is -1 for a whole row. */
bool gemv_take_modules(const Quantized *quantized, bool is_fast, int64_t group);
/* Describes the weight of the fast layout, whose scales and offsets have these suffixes. */
bool gemv_describe_fast(Matrix *matrix, int64_t group, const char *scales, const char *offsets);
