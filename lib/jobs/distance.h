/* How far apart two runs of values are. */
#pragma once

#include "tensor/array.h"

/* Over the elements that are finite on both sides. All zeros is none. */
typedef struct {
    double squared_error, max_error, squares[2], product;
    uint64_t finite;
    uint64_t differing; /* any NaN equals any other, and 0 equals -0 */
    uint64_t nonfinite; /* of those, with NaN or infinity on a side */
} Sums;

/* Each side is f32, f64 or integers. */
Sums sums_measure(SimdLevel simd, const ElementType types[2], const uint8_t *const values[2], size_t count);
void sums_add(Sums *sums, const Sums *more);

typedef struct {
    double rmse, relative_rmse, max_error, cosine; /* relative to the first side's RMS; NaN where undefined */
} Distance;
Distance sums_distance(const Sums *sums);
