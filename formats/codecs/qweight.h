/* What GPTQ and AWQ share: transposed codes, with a scale and a packed zero point for each row of each group. */
#pragma once

#include "formats/codecs/group_index.h"
#include "formats/codecs/zero_points.h"
#include "formats/schemes/common/quantized.h"
#include "kernels/tiles.h"

typedef struct {
    TileLayout layout;
    unsigned bits;
    bool is_signed; /* codes and zero points are nibbles in two's complement */
    const ZeroCoding *zero_coding;
    uint64_t rows;
    GroupIndex index;
    Array qweight, scales;
    bool has_long_names; /* its parts are called weight_scale and weight_zero_point */
} QWeight;

/* The index is the number of bits in a code. */
extern const char *const gptq_encodings[9];

/* This and qweight_fit_group_size() need `index.columns` to be set. A size below 1 means a whole row. */
void qweight_set_group_size(QWeight *weight, int64_t size);
/* Uses `size` if the shape of the module's scales agrees with it, and otherwise the size that their shape implies. */
bool qweight_fit_group_size(const Quantized *quantized, const char *module, QWeight *weight, int64_t size);

/* Takes the module's scales and zero points, and adds its weight. The caller has set the rest, and checked qweight. */
bool qweight_add(const Quantized *quantized, const char *module, const char *encoding, QWeight *weight);
