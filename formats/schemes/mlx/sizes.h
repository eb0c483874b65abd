/* The check of an MLX module's bits and group size. Its shapes give only their product, so a config can be wrong and
 * still fit. */
#pragma once

#include "formats/codecs/packed_rows.h"

/* Corrects the sizes where the data disproves them, and warns of that or of a doubt. The module must be affine, and
 * have passed packed_rows_check(). */
bool mlx_check_sizes(Model *model, const Store *store, const char *module, PackedRows *packed, Error *err);
