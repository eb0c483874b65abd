/* A weight of symmetric integer codes with a scale for each group of columns, as Cellpose and trellis store it:
 * W[r, c] = q[r, c] * scale[r, c / group_size]. */
#pragma once

#include "formats/layouts/symmetric/layout.h"
#include "tensor/parts.h"

typedef struct {
    const char *name;
    Shape shape;
    unsigned bits;
    uint64_t rows, columns;       /* the first axis, and the product of the others; neither is 0 */
    uint64_t tile, group_size;    /* the rows and columns of a block; `tile` is 1 for Cellpose */
    uint64_t padded_rows, groups; /* as stored: whole tiles, and the groups in a row */
    Span codes;
    Array scales;
    const Layout *layout; /* NULL until it is settled */
} SymmetricMatrix;

/* Sets `rows` and `columns` from the shape, which is the member `key`. */
bool matrix_parse_shape(SymmetricMatrix *matrix, const json_t *object, const char *key, Error *err);
/* Requires that a member, which the manifest could have left out, has the value that the others imply. */
bool matrix_expect_member(const json_t *object, const char *key, uint64_t implied, Error *err);
/* Counts the codes, padding included. Returns UINT64_MAX on overflow. */
uint64_t matrix_stored_codes(const SymmetricMatrix *matrix);

/* Fails on a code, one to a byte, that the layout's mapping never writes. */
bool matrix_check_codes(const SymmetricMatrix *matrix, const uint8_t *codes, size_t count, Error *err);
/* Fails on a scale that is negative or not finite. */
bool matrix_check_scales(const float *scales, size_t count, SimdLevel simd, Error *err);
/* Sets the tensor's parts and groups. */
bool matrix_list_parts(const SymmetricMatrix *matrix, Tensor *tensor, Arena *arena, Error *err);
