/* A module's shapes give only the product of its bits and its group size, so a config can be wrong and still fit. */
#pragma once

#include "formats/codecs/packed_rows.h"

/* For an affine module that passed packed_rows_check(): corrects its sizes where the data disproves them, and warns of
 * that or of a doubt. */
bool mlx_check_sizes(Model *model, const Store *store, const char *module, PackedRows *packed, Error *err);
