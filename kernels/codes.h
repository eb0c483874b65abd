/* Small integer codes with a scale for each group: the primitive under most formats. */
#pragma once

#include "kernels/floats.h"

typedef enum {
    PACK_LOW_FIRST,   /* one bit stream, lowest bit first; codes may cross bytes */
    PACK_HIGH_FIRST,  /* a byte's first code is in its top bits; 1, 2, 4 or 8 bits */
    PACK_WHOLE_WORDS, /* lowest bit first, but no code crosses a 32-bit word */
} Packing;

/* Where code `index` has its lowest bit. */
static inline uint64_t code_position(unsigned bits, Packing packing, uint64_t index)
{
    if (packing == PACK_WHOLE_WORDS)
        return index / (32 / bits) * 32 + index % (32 / bits) * bits;
    return packing == PACK_HIGH_FIRST ? (index * bits) ^ (8 - bits) : index * bits;
}

/* The number x that a code stands for. */
typedef enum { CODE_UNSIGNED, CODE_SIGNED_BYTE, CODE_TABLE, CODE_E4M3, CODE_KINDS } CodeKind;

/* Each operation is rounded. */
typedef enum {
    FORMULA_SCALE,  /* x * scale */
    FORMULA_BIAS,   /* x * scale + shift */
    FORMULA_ZERO,   /* (x - shift) * scale */
    FORMULA_DIVIDE, /* x / scale */
    FORMULAS,
} Formula;

static inline bool formula_has_shifts(Formula formula)
{
    return formula == FORMULA_BIAS || formula == FORMULA_ZERO;
}

typedef struct {
    CodeKind kind;
    Formula formula;
    const float *table;           /* 16 entries, for CODE_TABLE */
    size_t group;                 /* code i takes scale and shift i / group */
    const float *scales, *shifts; /* no shifts unless the formula has them */
} Scaling;

typedef struct {
    /* Gives each code of 1 to 8 bits a byte. */
    void (*unpack)(const uint8_t *packed, unsigned bits, Packing packing, size_t count, uint8_t *codes);
    void (*scale)(const Scaling *scaling, const uint8_t *codes, size_t count, float *out);
    /* The same, rounded to one of the FLOAT_OUTPUTS. */
    void (*scale_to)(const Scaling *scaling, const uint8_t *codes, size_t count, FloatFormat output, void *out);
} CodeKernels;

SIMD_DECLARE(CodeKernels, code_kernels);

/* FP4, with code 8 as -0. */
extern const float e2m1_table[16];
