/* Reads Nunchaku's two kinds of layer, which are stored in the order in which a GPU's lanes read them. */
#pragma once

#include "formats/schemes/common/matrix.h"

typedef struct {
    const Tensor *weight;
    const Tensor *bias;     /* or NULL */
    const Tensor *residual; /* of an int4 layer: the weight without its low-rank part */
} NunchakuLayer;

/* Takes a layer that is a 4-bit residual plus a low-rank product. */
bool nunchaku_take_linear(Matrix *matrix, NunchakuLayer *layer);
/* Takes a 4-bit layer whose outputs are `parts` interleaved parts. With one part, weight and bias stay as stored. */
bool nunchaku_take_modulation(Matrix *matrix, uint64_t parts, NunchakuLayer *layer);
