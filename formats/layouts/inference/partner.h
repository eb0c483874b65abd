/* The partner test. In a trained MLP the size of a hidden unit's input weights, a row of one tensor, goes with the
 * size of its output weights, a column of another. A layout that misplaces rows or columns breaks that link. */
#pragma once

#include "formats/layouts/inference/class.h"

enum { PARTNER_MAX_PAIRS = 6 };

typedef struct {
    const SymmetricMatrix *up, *down; /* [H, D] and [D, H] */
    uint64_t units;                   /* how many of the H are read */
} Pair;

typedef struct {
    Pair pairs[PARTNER_MAX_PAIRS];
    size_t count;
    SimdLevel simd;
} Partners;

typedef enum { LINK_SILENT, LINK_PASS, LINK_FAIL, LINKS } Link;

/* Chooses pairs such that testing that many layouts reads about a third of the class. */
bool partners_choose(const TensorClass *class, size_t layouts, Partners *partners, Error *err);
bool partners_test(const Partners *partners, const Layout *layout, Link *link, Error *err);
