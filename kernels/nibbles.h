/* This kernel scales codes of 4 bits straight from their packed bytes. */
#pragma once

#include "kernels/codes.h"

enum { NIBBLE_STEP = 32 };

/* Returns whether the kernel takes such codes. */
static inline bool nibbles_fit(const Scaling *scaling)
{
    return (scaling->kind == CODE_UNSIGNED || scaling->kind == CODE_TABLE) && scaling->group % 16 == 0;
}

/* Says which nibble holds each code of a step. */
typedef struct {
    uint8_t places[NIBBLE_STEP];
} NibbleOrder;
NibbleOrder nibble_order(Packing packing);

typedef struct {
    /* Gives the same as CodeKernels.unpack followed by scale_to. `count` is a multiple of NIBBLE_STEP. */
    void (*scale_to)(const Scaling *scaling, const uint8_t *packed, const NibbleOrder *order, size_t count,
                     FloatFormat output, void *out);
} NibbleKernels;

SIMD_DECLARE(NibbleKernels, nibble_kernels);
