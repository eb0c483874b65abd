/* Nunchaku's two kinds of layer, out of the order in which a GPU's lanes read them. */
#pragma once

#include "formats/schemes/common/matrix.h"

typedef struct {
    const Tensor *weight;
    const Tensor *bias;     /* or NULL */
    const Tensor *residual; /* of an int4 layer: the weight without its low-rank part */
} NunchakuLayer;

/* A 4-bit residual plus a low-rank product. */
bool nunchaku_take_linear(Matrix *matrix, NunchakuLayer *layer);
/* 4-bit weights, whose outputs are `parts` interleaved parts. With 1, they and the bias are as stored. */
bool nunchaku_take_modulation(Matrix *matrix, uint64_t parts, NunchakuLayer *layer);
