/* A view with a byte for each code, where the codes that share a stored item are far apart.
 *
 * The codes are cut into slabs of equal length, and `count` slabs in a row are laid over each other. With two slabs
 * of three 4-bit codes, the view's bytes a b c d e f come from three stored items:
 *
 *     high bits   d e f
 *     low bits    a b c */
#pragma once

#include "io/span.h"

typedef struct {
    Span span;           /* holds whole slabs of items */
    unsigned item_bytes; /* 1, 2 or 4 */
    unsigned bits;       /* of one code */
    unsigned count;      /* of the codes in one item */
    bool is_high_first;  /* the first slab is in the highest field */
    uint64_t slab;       /* the number of codes in a slab */
} Fields;

/* On failure the result has no source. */
Span fields_view(const Fields *fields, Arena *arena, Error *err);
