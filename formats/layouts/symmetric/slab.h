/* A rectangle of a matrix, read under any layout and handed out row by row. The trellis decoder and the inference
 * both read through here, so what was inferred is what gets decoded. */
#pragma once

#include "formats/layouts/symmetric/matrix.h"

/* The rows are whole tiles, unless both orders are ORDER_ROWS. */
typedef struct {
    uint64_t first_row, rows, first_group, groups;
} Window;

typedef struct {
    const SymmetricMatrix *matrix;
    Window window;
    SimdLevel simd;
    float *scales; /* row-major */

    Layout layout;       /* of the codes; `bits` is 0 before any are read */
    uint8_t *codes;      /* one to a byte, in their stored order */
    uint8_t *tile;       /* the rows of one tile */
    uint64_t tile_index; /* which one */
    uint8_t *stored_scales, *staging;
    float *wide_scales;
} Slab;

uint64_t slab_bytes(const SymmetricMatrix *matrix, Window window);
/* `memory` has slab_bytes(), and is aligned for floats. */
Slab slab_in(void *memory, const SymmetricMatrix *matrix, Window window, SimdLevel simd);

/* Reads nothing if the last layout had the same codes in the window. */
bool slab_read_codes(Slab *slab, const Layout *layout, Error *err);
/* Reads the window's scales, and checks them. */
bool slab_read_scales(Slab *slab, Order order, Error *err);

/* Returns the stored codes of a row of the window. They last until a row of another tile is asked for. */
const uint8_t *slab_row(Slab *slab, uint64_t row);
/* Returns the values of such codes: in `out`, or in place if they need no change. */
const int8_t *slab_values(const Slab *slab, const uint8_t *codes, size_t count, int8_t *out);
