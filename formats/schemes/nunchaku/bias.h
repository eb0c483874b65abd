/* Computes the bias of a dense layer, where that is not the bias that Nunchaku stores. */
#pragma once

#include "tensor/model.h"

/* Any term may be NULL, but not all of them. They have the same number of rows. */
typedef struct {
    const Tensor *biases[2];
    const Tensor *shifted; /* a residual whose input the kernel shifts, for which the stored bias makes up */
} BiasTerms;

const Tensor *nunchaku_bias(const BiasTerms *terms, Arena *arena, Error *err);
