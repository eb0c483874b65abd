/* A class is a set of matrices that share a layout, and so the unit that the inference works on. */
#pragma once

#include "formats/layouts/symmetric/matrix.h"

typedef struct {
    LayoutFamily family;
    const List *members; /* of SymmetricMatrix, sorted by name; at least one */
    const List *model;   /* every SymmetricMatrix, those of settled classes first */
    SimdLevel simd;
} TensorClass;
