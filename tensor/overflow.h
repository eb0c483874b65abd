/* Finds overflows: finite values that rounding to a narrower type has turned into infinity. */
#pragma once

#include "tensor/plain.h"

/* A range of a tensor that has been decoded. */
typedef struct {
    const Tensor *tensor;
    ElementType type;
    uint64_t first, count;
    const void *values;
} DecodedRange;

/* Counts the overflows among the values. Only if it sees an infinity does it decode the range again, to learn the
 * cause. */
bool overflow_count(const DecodedRange *range, uint64_t *overflows, Error *err);
/* Whether the tensor is an attention mask, whose huge numbers stand for infinity anyway. */
bool overflow_is_harmless(const Tensor *tensor);
/* Returns the narrowest dtype with a wider range than this one, as --dtype spells it. */
const char *overflow_remedy(ElementType type);
