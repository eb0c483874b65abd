/* Infers a layout from the bytes, or refuses. docs/formats/inference.md gives the steps and their reasons.
 * Only formats/symmetric/settle.c calls this, so the folder can go once the layouts are known. */
#pragma once

#include "formats/symmetric/matrix.h"

/* Matrices that share a layout. */
typedef struct {
    LayoutFamily family;
    const List *members; /* of Matrix, sorted by name; at least one */
    const List *model;   /* every Matrix, those of settled classes first */
    SimdLevel simd;
} TensorClass;

/* A refusal names the step, its counts and the layouts that are still possible. */
bool infer_layout(const TensorClass *class, Layout *layout, bool *is_confirmed, Error *err);
