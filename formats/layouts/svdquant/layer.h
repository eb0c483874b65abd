/* One SVDQuant linear layer, as its decoder sees it. */
#pragma once

#include "tensor/tensor.h"

typedef struct {
    uint64_t rows, columns, rank, group;
    const Array *codes;        /* [rows, bytes of whole groups] */
    const Array *scales;       /* [rows, groups] */
    const Array *smoothing;    /* [columns] */
    const Array *left, *right; /* l1 [rows, rank] and l2 [rank, columns] */
} SvdquantLayer;

/* Describes the layer's weight for model_add(). The layer must outlive it. */
Tensor svdquant_tensor(const char *name, const SvdquantLayer *layer);
