/* The byte layout that a Cellpose or trellis manifest leaves unsaid, and its text in -o layout=. */
#pragma once

#include "io/open_state.h"
#include "kernels/codes.h"

/* A mapping turns a stored code u into its value q, with h = 2^(bits - 1). Each has one u that it never writes.
 */
typedef enum {
    MAPPING_TWOS, /* two's complement; never h */
    MAPPING_HALF, /* u - h; never 0 */
    MAPPING_QMAX, /* u - (h - 1); never 2h - 1 */
    MAPPINGS,
} Mapping;

/* How the groups of a matrix follow each other. A block is one group of each row of a tile. */
typedef enum {
    ORDER_ROWS,  /* row-major */
    ORDER_TILE,  /* blocks, across and then down */
    ORDER_GROUP, /* blocks, down and then across */
    ORDERS,
} Order;

typedef enum {
    FAMILY_ROW_MAJOR, /* Cellpose: both orders are ORDER_ROWS */
    FAMILY_TILED,     /* trellis */
} LayoutFamily;

typedef struct {
    LayoutFamily family;
    unsigned bits;
    Mapping mapping;
    Packing packing; /* PACK_LOW_FIRST at 8 bits */
    Order data_order, scale_order;
    uint64_t run; /* in a block, the rows take turns to give this many codes; 0 for ORDER_ROWS */
} Layout;

static inline uint8_t layout_qmax(const Layout *layout)
{
    return (uint8_t)((1U << (layout->bits - 1)) - 1);
}

/* q = (u ^ flip) - zero */
typedef struct {
    uint8_t flip, zero, never_written;
} CodeRule;
CodeRule layout_code_rule(const Layout *layout);

/* The text of a layout, such as "8:twos:tile-4:tile". Pass `layout_text(&layout).text` straight to a printf. */
typedef struct {
    char text[64];
} LayoutText;
LayoutText layout_text(const Layout *layout);
const char *layout_grammar(LayoutFamily family);

/* The layouts of -o layout=, indexed by their number of bits; `bits` is 0 where the user stated none. */
typedef struct {
    Layout of_width[9];
} StatedLayouts;
bool layout_parse_stated(const OpenOptions *options, LayoutFamily family, StatedLayouts *stated, Error *err);
