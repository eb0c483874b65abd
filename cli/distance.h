/* How far apart two tensors of one shape are. */
#pragma once

#include "cli/scan.h"

/* The figures cover the elements that are finite on both sides. */
typedef struct {
    double rmse, relative_rmse, max_error, cosine; /* relative to the first tensor's RMS; NaN where undefined */
    uint64_t differing;                            /* any NaN equals any other, and 0 equals -0 */
    uint64_t nonfinite;                            /* of those, with NaN or infinity on a side */
} Distance;

bool distance_measure(const Tensor *const sides[2], uint8_t *const buffers[2], Distance *out, Error *err);
