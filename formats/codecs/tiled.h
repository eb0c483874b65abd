/* The decoder for matrices that are stored transposed, where every stored line holds a piece of every output row. Views
 * put the pieces of TILE_ROWS rows together, and each such tile then decodes from contiguous memory. */
#pragma once

#include "kernels/tiles.h"
#include "tensor/decode.h"

/* A slab is 32 output rows. Some parts are read a slab at a time, so that each piece starts on a whole word at any
 * code width, and on a whole MX block. */
enum { SLAB_ROWS = 32, MAX_TILE_PARTS = 3 };

/* A stored array as a series of lines for each plane. A line runs along the output rows. */
typedef struct {
    Span span;
    uint64_t lines;
    uint64_t rows, bytes; /* a line has this many bytes for that many rows: TILE_ROWS or SLAB_ROWS */
} TilePart;

typedef struct Tiled Tiled;

/* One tile in memory. Each of `parts` has the tile's piece of that part, line after line, and may be over-read. */
typedef struct {
    const Tiled *layout;
    SimdLevel simd;
    uint64_t index;
    const uint8_t *parts[MAX_TILE_PARTS];
    const void *table;
    void *scratch;
} LoadedTile;

typedef struct {
    /* Optional: fills a table that every tile needs, of Tiled.table_bytes. */
    TableFill *fill_table;
    /* Writes Tiled.scratch_bytes, before the tile is decoded. */
    void (*prepare)(const LoadedTile *tile);
    /* Gets whole rows, or runs of them that start at multiples of a power of two, which is 64 or more. */
    void (*decode)(const LoadedTile *tile, uint64_t first_column, const TileOutput *out);
} TileCodec;

struct Tiled {
    uint64_t planes, rows, columns; /* of the output; with several planes, rows are whole slabs */
    TilePart parts[MAX_TILE_PARTS]; /* the first is the codes */
    uint64_t table_bytes, scratch_bytes;
    const TileCodec *codec;
    const void *context; /* the codec's */
};

/* Makes a tensor with a copy of the layout. `tensor` gives the name, shape and encoding, and the stored_bytes of
 * anything besides the parts. The caller must have checked the parts' sizes. */
const Tensor *tiled_create(const Tensor *tensor, const Tiled *given, Arena *arena, Error *err);
