/* The decoder for matrices that are stored transposed, where every stored line holds a piece of every output row.
 *
 * A band is a range of output rows, as many as the cache has room for. Its piece of each line is read once and kept
 * in the cache, rearranged into tiles of TILE_ROWS rows, each of which then decodes from contiguous memory. */
#pragma once

#include "kernels/tiles.h"
#include "tensor/decode.h"
#include "tensor/model.h"

/* Bands are made of slabs, so that they start on a whole word at any code width, and on a whole MX block. */
enum { SLAB_ROWS = 32 };

/* A stored array as a series of lines for each plane. A line runs along the output rows. */
typedef struct {
    Span span;
    uint64_t lines, line_bytes;
    uint64_t slab_bytes; /* of a line */
} Lines;

typedef struct Banded Banded;

typedef struct {
    const Banded *layout;
    Decode *decode;
    uint64_t plane, first_row, rows;
    uint8_t *tiles, *scales;
    const void *table;
} Band;

typedef struct {
    /* Optional: a table that every tile needs, of Banded.table_bytes. */
    TableFill *fill_table;
    bool (*fill_scales)(const Band *band);
    /* `tile` counts from the start of the band. */
    void (*decode_tile)(const Band *band, uint64_t tile, uint64_t first_column, const TileOutput *out);
} BandCodec;

struct Banded {
    uint64_t planes, rows, columns; /* of the output; with several planes, rows are whole tiles */
    Lines codes;                    /* a tile has one word of each line, or one for each of its rows */
    uint64_t slab_scale_bytes;      /* what fill_scales writes for a slab */
    uint64_t table_bytes;
    const BandCodec *codec;
    const void *context; /* the codec's */

    /* Set by banded_add(). */
    uint64_t band_rows, tile_bytes;
    uint64_t threads, staging_bytes; /* that fill a band, and for each of them */
};

/* Adds a tensor of that layout, which is copied. `tensor` gives the name, shape and encoding, and the stored_bytes of
 * any parts besides the codes. The format has checked the parts' sizes. */
bool banded_add(Model *model, const Tensor *tensor, const Banded *layout, Error *err);

static inline const uint8_t *band_tile(const Band *band, uint64_t tile)
{
    return band->tiles + tile * band->layout->tile_bytes;
}

/* The band's pieces of some consecutive lines, end to end. They may be changed and over-read. */
typedef struct {
    uint64_t first_line, count;
    uint8_t *bytes;
    uint64_t piece_bytes;
} Pieces;

typedef void VisitPieces(const Band *band, const Pieces *pieces);
/* Calls `visit`, on several threads at once, until it has seen every line. A line may have up to a word for each row.
 */
bool band_read(const Band *band, const Lines *lines, VisitPieces *visit);
