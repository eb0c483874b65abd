/* Reductions over floats, for comparing and checking tensors. */
#pragma once

#include "kernels/simd.h"

enum { DISTANCE_LANES = 8 };

/* In double. Element i goes to lane i % DISTANCE_LANES, so that every level adds in the same order. */
typedef struct {
    double squared_errors[DISTANCE_LANES], squares[2][DISTANCE_LANES], products[DISTANCE_LANES];
    double largest_errors[DISTANCE_LANES];
    uint64_t differing;
} DistanceLanes;

typedef struct {
    /* For a multiple of 8 elements. If any is not finite, so is a squared error, and the rest means nothing. */
    DistanceLanes (*compare)(const float *a, const float *b, size_t count);
    /* Whether any magnitude, as bits, is at least `bits`, which is positive as an int32_t. */
    bool (*reaches)(const float *values, size_t count, uint32_t bits);
    /* The same for 16-bit floats, where `bits` is from 1 to 0x7fff. */
    bool (*halves_reach)(const uint16_t *values, size_t count, uint16_t bits);
} DistanceKernels;

SIMD_DECLARE(DistanceKernels, distance_kernels);
