/* Infers a layout from the bytes, or refuses. docs/formats/inference.md gives the steps and their reasons.
 * Only formats/layouts/symmetric/settle.c calls this, so the folder can go once the layouts are known. */
#pragma once

#include "formats/layouts/inference/class.h"

/* A refusal names the step, its counts and the layouts that are still possible. */
bool infer_layout(const TensorClass *class, Layout *layout, bool *is_confirmed, Error *err);
