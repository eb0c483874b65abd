/* The parts of a class that the inference reads: small tensors whole, and bands of rows from large ones. */
#pragma once

#include "formats/layouts/inference/class.h"
#include "formats/layouts/symmetric/slab.h"

enum { SAMPLE_MAX_TENSORS = 10, SAMPLE_PATCHES = 12 };

typedef struct {
    const SymmetricMatrix *matrix;
    Window window;
} Patch;

/* The patches of one tensor are neighbours, and padded tensors come first. */
typedef struct {
    Patch patches[SAMPLE_PATCHES];
    size_t count;
    bool is_partial; /* some tensor is not whole, so that different orders see different bytes */
    SimdLevel simd;
} Sample;

/* Fails if one block is too large to read. */
bool sample_choose(const TensorClass *class, Sample *sample, Error *err);

/* Returns item `index` of `wanted` that are evenly spaced in the list, which has at least as many. */
void *sample_spread(const List *list, size_t index, size_t wanted);
/* Sorts the values and returns the middle one: the upper of two for an even count, and 0 if there are none. */
double sample_median(double *values, size_t count);

/* Returns 1 if a > b, -1 if a < b, and otherwise 0. */
static inline int three_way(double a, double b)
{
    return (a > b) - (a < b);
}

/* Returns the work to examine a window, in codes. A short group costs as much as a longer one. */
uint64_t patch_cost(const Patch *patch);
/* These count the patch's rows and columns that are not padding. */
uint64_t patch_rows(const Patch *patch);
uint64_t patch_columns(const Patch *patch);
