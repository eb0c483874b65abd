/* The bias of a dense layer, where it is not the stored one. */
#pragma once

#include "tensor/model.h"

/* Each is optional, but for one. They have the same number of rows. */
typedef struct {
    const Tensor *biases[2];
    const Tensor *shifted; /* a residual whose input the kernel shifts, for which the stored bias makes up */
} BiasTerms;

const Tensor *nunchaku_bias(const BiasTerms *terms, Arena *arena, Error *err);
