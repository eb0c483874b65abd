/* The decoder for codes in row-major order with a scale for each block. A format only describes its layout. */
#pragma once

#include "formats/codecs/group_index.h"
#include "kernels/nibbles.h"
#include "tensor/decode.h"
#include "tensor/model.h"

typedef struct Grouped Grouped;

/* The scales of a run of blocks, and their shifts unless the formula has none. */
typedef struct {
    const float *scales, *shifts;
    const float *table; /* optional: in place of Grouped.table */
} BlockScales;

struct Grouped {
    /* The decoder sees the tensor as a matrix. A tensor whose blocks run across rows is one long row. */
    uint64_t rows, columns;

    Span codes;
    unsigned bits;
    Packing packing;
    uint64_t row_bits; /* from one row to the next; a multiple of 8 unless `bits` divides 8; 0 if there is no padding */
    /* If set, each row goes on with a second plane, which has this many higher bits of each code, lowest first. Both
     * widths then divide 8, each plane is whole bytes, and `row_bits` counts both. */
    unsigned high_bits;
    CodeKind kind;
    const float *table;   /* as in Scaling */
    const Tensor *values; /* optional: the unscaled numbers, in place of codes and all that describes them */

    /* Blocks are numbered in row-major order, and those at the edges may be cut short. */
    uint64_t block_rows, block_columns; /* 0 rows means 1 */
    uint64_t matrix_rows;               /* if set, the rows are a stack of matrices, each with its own blocks */
    const GroupIndex *scattered;        /* if set, gives each column's block; blocks then have one row */
    Formula formula;
    Array scales, shifts; /* floats, one for each block; for a stored U8, set its true type, such as E8M0 */
    const Tensor *scale_values, *shift_values; /* optional: in place of the arrays. Without either, a scale is 1. */
    float constant_shift;                      /* if there are no shifts */
    float final_factor;                        /* multiplies each result, unless 0 */

    /* Optional: supplies blocks [first, first + count) in place of the arrays, where scales need work or checks.
     * May take GROUPED_BYTES_PER_BLOCK for each block, and `load_bytes` more. */
    bool (*load)(const Grouped *grouped, Decode *decode, uint64_t first, uint64_t count, BlockScales *out);
    uint64_t load_bytes;
    /* Optional: rejects codes that the format never writes. */
    bool (*check_codes)(const Grouped *grouped, const uint8_t *codes, size_t count, Error *err);
    const void *context; /* for `load` and `check_codes`, which may find the rows joined into one */

    NibbleOrder order; /* set by grouped_create() */
};

enum { GROUPED_BYTES_PER_BLOCK = 32 };
/* These are the indices for decode_table() of the decoder's own table, and of one that `load` may keep. */
enum { GROUPED_TABLE_INDEX, GROUPED_TABLE_OF_LOAD };

/* Loads the blocks as the decoder does without `load`, so that a `load` can build on it. */
bool grouped_load_arrays(const Grouped *grouped, Decode *decode, uint64_t first, uint64_t count, BlockScales *out);
/* Returns `count` copies of `constant_shift`, in the decode's scratch memory. */
const float *grouped_constant_shifts(const Grouped *grouped, Decode *decode, uint64_t count);

/* Makes a tensor with a copy of the layout. `tensor` gives the name, shape and encoding; its stored_bytes are those of
 * any parts besides codes, scales and shifts. The caller must have checked the parts' sizes. */
Tensor *grouped_create(const Tensor *tensor, const Grouped *layout, Arena *arena, Error *err);
/* Calls grouped_create(), and adds the tensor to the model. */
bool grouped_add(Model *model, const Tensor *tensor, const Grouped *layout, Error *err);
