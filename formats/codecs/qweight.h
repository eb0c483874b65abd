/* What GPTQ and AWQ share: transposed codes, with a scale and a packed zero point for each row of each group. */
#pragma once

#include "formats/codecs/group_index.h"
#include "formats/quantized.h"
#include "kernels/tiles.h"

typedef struct {
    TileLayout layout;
    unsigned bits;
    bool zeros_are_less_one; /* GPTQ v1 */
    uint64_t rows;
    GroupIndex index;
    Array qweight, qzeros, scales;
} QWeight;

/* Takes the module's scales and zero points, and adds its weight. The caller has set the rest, and checked qweight. */
bool qweight_add(const Quantized *quantized, const char *module, const char *encoding, QWeight *weight);
