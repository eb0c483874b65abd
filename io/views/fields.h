/* A view with a byte for each code, where the codes that share a stored item are far apart.
 *
 * The codes are cut into slabs of equal length, and `count` slabs in a row are laid over each other. */
#pragma once

#include "io/span.h"

typedef struct {
    Span span;           /* whole slabs of items */
    unsigned item_bytes; /* 1, 2 or 4 */
    unsigned bits, count;
    bool is_high_first; /* the first slab is in the highest field */
    uint64_t slab;      /* items */
} Fields;

/* On failure the result has no source. */
Span fields_view(const Fields *fields, Arena *arena, Error *err);
