/* Codes of 4 bits, scaled straight from their packed bytes. */
#pragma once

#include "kernels/codes.h"

enum { NIBBLE_STEP = 32 };

/* Whether the kernel takes such codes. */
static inline bool nibbles_fit(const Scaling *scaling)
{
    return (scaling->kind == CODE_UNSIGNED || scaling->kind == CODE_TABLE) && scaling->group % 16 == 0;
}

/* For each code of a step, the nibble that holds it. */
typedef struct {
    uint8_t places[NIBBLE_STEP];
} NibbleOrder;
NibbleOrder nibble_order(Packing packing);

typedef struct {
    /* What CodeKernels.unpack and scale_to give, for whole steps. */
    void (*scale_to)(const Scaling *scaling, const uint8_t *packed, const NibbleOrder *order, size_t count,
                     FloatFormat output, void *out);
} NibbleKernels;

SIMD_DECLARE(NibbleKernels, nibble_kernels);
