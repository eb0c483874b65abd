/* These kernels unpack small integer codes and apply a scale for each group. Most formats are built on them. */
#pragma once

#include "kernels/floats.h"

typedef enum {
    PACK_LOW_FIRST,   /* one bit stream, lowest bit first; codes may cross bytes */
    PACK_HIGH_FIRST,  /* a byte's first code is in its top bits; 1, 2, 4 or 8 bits */
    PACK_WHOLE_WORDS, /* lowest bit first, but no code crosses a 32-bit word */
    PACK_UNITS,       /* SDNQ's: as PACK_LOW_FIRST if `bits` divides 8, and else see unit_moves */
    /* The rest are for codes of 4 bits only. */
    PACK_EVEN_FIRST, /* AWQ's: from the lowest nibble up, a word holds codes 0 2 4 6 1 3 5 7 */
    PACK_HALVES,     /* of 16 codes, byte j holds j and j + 8 */
    PACK_QUARTERS,   /* of 32 codes, 16-bit word j holds j, j + 8, j + 16 and j + 24 */
} Packing;

/* With PACK_UNITS, `bits` bytes hold eight codes. The first codes are in the low bits of those bytes, and the others
 * are pieced together from the bits that are left. Read as one number, the bytes become a byte for each code by these
 * moves: the sum of (bytes & mask) << shift. Unused moves have no mask. */
typedef struct {
    uint64_t mask;
    unsigned shift;
} BitMove;
enum { UNIT_MOVES = 8 };
extern const BitMove unit_moves[8][UNIT_MOVES]; /* by the bits of a code */

static inline bool packing_has_units(unsigned bits, Packing packing)
{
    return packing == PACK_UNITS && 8 % bits != 0;
}

/* Returns the position of the lowest bit of code `index`. With units, that holds only for every eighth code. */
static inline uint64_t code_position(unsigned bits, Packing packing, uint64_t index)
{
    if (packing == PACK_EVEN_FIRST)
        return index / 8 * 32 + index % 2 * 16 + index % 8 / 2 * 4;
    if (packing == PACK_HALVES)
        return index / 16 * 64 + index % 8 * 8 + index % 16 / 8 * 4;
    if (packing == PACK_QUARTERS)
        return index / 32 * 128 + index % 8 * 16 + index % 32 / 8 * 4;
    if (packing == PACK_WHOLE_WORDS)
        return index / (32 / bits) * 32 + index % (32 / bits) * bits;
    return packing == PACK_HIGH_FIRST ? (index * bits) ^ (8 - bits) : index * bits;
}

/* Says which number x a code stands for. Each code is a byte, except with CODE_FLOAT. */
typedef enum {
    CODE_UNSIGNED,
    CODE_SIGNED_BYTE,
    CODE_TABLE,
    CODE_E4M3,
    CODE_FLOAT,
    CODE_LONG_TABLE, /* slower than CODE_TABLE, whose entries fit in registers */
    CODE_KINDS,
} CodeKind;

static inline size_t code_bytes(CodeKind kind)
{
    return kind == CODE_FLOAT ? sizeof(float) : 1;
}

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
    const float *table;           /* 16 entries for CODE_TABLE, and one for each code for CODE_LONG_TABLE */
    size_t group;                 /* code i takes scale and shift i / group */
    const float *scales, *shifts; /* no shifts unless the formula has them */
} Scaling;

typedef struct {
    /* Gives each code of 1 to 8 bits a byte. */
    void (*unpack)(const uint8_t *packed, unsigned bits, Packing packing, size_t count, uint8_t *codes);
    void (*scale)(const Scaling *scaling, const uint8_t *codes, size_t count, float *out);
    /* Scales in the same way, and rounds to one of the FLOAT_OUTPUTS. */
    void (*scale_to)(const Scaling *scaling, const uint8_t *codes, size_t count, FloatFormat output, void *out);
    /* Extracts one field of each item of 1, 2 or 4 bytes. */
    void (*extract)(const uint8_t *items, size_t item_bytes, unsigned shift, unsigned bits, size_t count,
                    uint8_t *codes);
    /* Does codes[i] |= high[i] << shift. The result must fit in a byte. */
    void (*add_high_bits)(const uint8_t *high, unsigned shift, size_t count, uint8_t *codes);
} CodeKernels;

SIMD_DECLARE(CodeKernels, code_kernels);

/* These are the FP4 numbers, with code 8 as -0. */
extern const float e2m1_table[16];
/* These are the 4-bit integers in two's complement. */
extern const float int4_table[16];
