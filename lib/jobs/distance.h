/* Measures how far apart two runs of values are. */
#pragma once

#include "tensor/array.h"

/* The sums cover the elements that are finite on both sides. A zeroed struct is the sums of no elements. */
typedef struct {
    double squared_error, max_error, squares[2], product;
    uint64_t finite;
    uint64_t differing; /* any NaN equals any other, and 0 equals -0 */
    uint64_t nonfinite; /* the differing elements with NaN or infinity on a side */
} Sums;

/* Each side is f32, f64 or integers. */
Sums sums_measure(SimdLevel simd, const ElementType types[2], const uint8_t *const values[2], size_t count);
void sums_add(Sums *sums, const Sums *more);

/* A figure that is undefined is NaN. */
typedef struct {
    double rmse;
    double relative_rmse; /* relative to the first side's RMS */
    double max_error;
    double cosine;
} Distance;
Distance sums_distance(const Sums *sums);
