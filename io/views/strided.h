/* A view of bytes that are stored in another order: transposed, tiled, padded or repeated. */
#pragma once

#include "io/views/gather.h"

enum { STRIDED_AXES = GATHER_AXES };

typedef struct {
    uint64_t length;
    uint64_t stride; /* in bytes; 0 repeats the same units */
} Stride;

/* An array of units, with its outermost axis first. A length of 0 ends the list of axes, unless it is full. */
typedef struct {
    Span span;
    uint64_t unit_bytes;
    Stride axes[STRIDED_AXES];
} Strided;

/* Shows the units in row-major order. Those past the end of the span are zeros. The caller handles an array with no
 * units itself, and has checked that the sizes do not overflow. The result has no source on failure, or if the span has
 * none. */
Span strided_view(const Strided *strided, Arena *arena, Error *err);
/* If the span is such a view, caches one run of strips for the range, as long as there is room for. It is a hint. */
void strided_prepare(Span span, uint64_t offset, uint64_t bytes);
/* Works like strided_view(), but the strides count units. */
Span strided_units(Span span, uint64_t unit_bytes, const Stride axes[STRIDED_AXES], Arena *arena, Error *err);
#define AXES(...) ((const Stride[STRIDED_AXES]){__VA_ARGS__})
