/* Decides which tensor of a candidate stands for which of the original's. */
#pragma once

#include "lib/listing.h"

/* One side is NULL if it lacks the tensor. */
typedef struct {
    const ListedTensor *sides[2];
} Pair;

/* Fills a list of Pair from two lists of ListedTensor: the first side's tensors in their order, then the second's
 * others. */
bool pair_tensors(const List *const listings[2], List *pairs, Arena *arena, Error *err);
