/* Matrices that share a layout. */
#pragma once

#include "formats/layouts/symmetric/matrix.h"

typedef struct {
    LayoutFamily family;
    const List *members; /* of Matrix, sorted by name; at least one */
    const List *model;   /* every Matrix, those of settled classes first */
    SimdLevel simd;
} TensorClass;
