/* These kernels reduce runs of floats, for comparing and checking tensors. */
#pragma once

#include "kernels/simd.h"

enum { DISTANCE_LANES = 8 };

/* The sums are doubles. Element i goes to lane i % DISTANCE_LANES, so that every level adds in the same order. */
typedef struct {
    double squared_errors[DISTANCE_LANES], squares[2][DISTANCE_LANES], products[DISTANCE_LANES];
    double largest_errors[DISTANCE_LANES];
    uint64_t differing;
} DistanceLanes;

typedef struct {
    /* `count` is a multiple of 8. If any element is not finite, neither is one of the squared errors, and the other
     * results mean nothing. */
    DistanceLanes (*compare)(const float *a, const float *b, size_t count);
    /* Returns whether any magnitude, as bits, is at least `bits`, which must be positive as an int32_t. */
    bool (*reaches)(const float *values, size_t count, uint32_t bits);
    /* Does the same for 16-bit floats, where `bits` is from 1 to 0x7fff. */
    bool (*halves_reach)(const uint16_t *values, size_t count, uint16_t bits);
} DistanceKernels;

SIMD_DECLARE(DistanceKernels, distance_kernels);
