#include "formats/codecs/tiled.h"

#include "io/views/strided.h"

enum {
    RUN_COLUMNS = DECODE_CHUNK / TILE_ROWS,
    /* This must not be a power of two, or the rows of a tile would share their sets in the L1 cache. */
    RUN_STRIDE = RUN_COLUMNS + 16,
};

static void emit_tile(Decode *decode, const LoadedTile *tile)
{
    const Tiled *layout = tile->layout;
    const uint64_t first_row = tile->index * TILE_ROWS;
    const uint64_t rows = min_u64(TILE_ROWS, layout->planes * layout->rows - first_row);
    /* Writing in place lets the arithmetic overlap the wait for memory. */
    void *place = decode_place(decode, first_row * layout->columns, TILE_ROWS * layout->columns);
    if (place && rows == TILE_ROWS && layout->columns % 8 == 0) {
        const TileOutput whole = {
            .values = place,
            .count = layout->columns,
            .stride = layout->columns,
            .format = (FloatFormat)decode->output->type,
        };
        layout->codec->decode(tile, 0, &whole);
        return;
    }
    _Alignas(64) float values[TILE_ROWS * RUN_STRIDE];
    for (uint64_t column = 0; column < layout->columns; column += RUN_COLUMNS) {
        const size_t count = min_u64(RUN_COLUMNS, layout->columns - column);
        const TileOutput run = {
            .values = values, .count = round_up(count, 8), .stride = RUN_STRIDE, .format = FLOAT_F32};
        layout->codec->decode(tile, column, &run);
        for (uint64_t row = 0; row < rows; row++)
            decode_emit(decode, (first_row + row) * layout->columns + column, values + row * RUN_STRIDE, count);
    }
}

/* A piece is all that a part has for one tile, or for one slab. */
static uint64_t piece_bytes(const TilePart *part)
{
    return part->lines * part->bytes;
}

static uint64_t working_bytes(const Tensor *tensor, uint64_t count)
{
    (void)count;
    const Tiled *layout = tensor->layout;
    uint64_t bytes = size_add(layout->table_bytes, layout->scratch_bytes);
    for (size_t i = 0; i < MAX_TILE_PARTS; i++)
        bytes = size_add(bytes, piece_bytes(&layout->parts[i]));
    return bytes;
}

/* Reads the pieces of the tile that begins at `row`. The first tile of a decode allocates their buffers. The tiles of
 * a slab share its piece, which is read once. */
static bool read_pieces(Decode *decode, LoadedTile *tile, uint64_t row, bool is_first_tile)
{
    const Tiled *layout = tile->layout;
    for (size_t i = 0; i < MAX_TILE_PARTS && layout->parts[i].lines; i++) {
        const TilePart *part = &layout->parts[i];
        const uint64_t bytes = piece_bytes(part);
        if (is_first_tile) {
            tile->parts[i] = decode_scratch(decode, bytes);
            if (!tile->parts[i])
                return false;
        }
        const bool needs_piece = is_first_tile || row % part->rows == 0;
        if (needs_piece && !span_read(part->span, row / part->rows * bytes, (void *)tile->parts[i], bytes, decode->err))
            return false;
    }
    return true;
}

static bool decode_tiles(Decode *decode)
{
    const Tiled *layout = decode->tensor->layout;
    LoadedTile tile = {.layout = layout, .simd = decode->simd};
    tile.scratch = decode_scratch(decode, layout->scratch_bytes);
    if (!tile.scratch)
        return false;
    if (layout->codec->fill_table) {
        tile.table = decode_table(decode, 0, layout->table_bytes, layout->codec->fill_table);
        if (!tile.table)
            return false;
    }
    const uint64_t first = decode->first / layout->columns;
    const uint64_t end = first + decode->count / layout->columns;
    for (uint64_t row = first; row < end; row += TILE_ROWS) {
        if (!read_pieces(decode, &tile, row, row == first))
            return false;
        tile.index = row / TILE_ROWS;
        layout->codec->prepare(&tile);
        emit_tile(decode, &tile);
    }
    return true;
}

static void prepare_tiles(const Tensor *tensor, uint64_t first, uint64_t count)
{
    const Tiled *layout = tensor->layout;
    const TilePart *codes = layout->parts;
    const uint64_t start = first / layout->columns / codes->rows;
    const uint64_t end = div_ceil(div_ceil(first + count, layout->columns), codes->rows);
    strided_prepare(codes->span, start * piece_bytes(codes), (end - start) * piece_bytes(codes));
}

/* Makes a view of the part in which each piece is contiguous. The last tile's missing rows get whatever follows them,
 * and are never emitted. */
static Span view_in_pieces(const Tiled *layout, const TilePart *part, Arena *arena, Error *err)
{
    const uint64_t plane_bytes = part->span.bytes / layout->planes;
    const Strided pieces = {
        .span = part->span,
        .unit_bytes = part->bytes,
        .axes[0] = {.length = layout->planes, .stride = plane_bytes},
        .axes[1] = {.length = div_ceil(layout->rows, part->rows), .stride = part->bytes},
        .axes[2] = {.length = part->lines, .stride = plane_bytes / part->lines},
    };
    return strided_view(&pieces, arena, err);
}

const Tensor *tiled_create(const Tensor *tensor, const Tiled *given, Arena *arena, Error *err)
{
    static const Decoder decoder = {.working_bytes = working_bytes, .decode = decode_tiles, .prepare = prepare_tiles};
    Tiled *layout = arena_copy(arena, given, sizeof *given, err);
    if (!layout)
        return NULL;
    Tensor *described = tensor_keep(tensor, arena, err);
    if (!described)
        return NULL;
    for (size_t i = 0; i < MAX_TILE_PARTS && layout->parts[i].lines; i++) {
        TilePart *part = &layout->parts[i];
        described->stored_bytes += part->span.bytes;
        part->span = view_in_pieces(layout, part, arena, err);
        if (!part->span.source)
            return NULL;
    }
    described->source = source_file(layout->parts[0].span.source);
    described->is_gathered = true;
    described->decoder = &decoder;
    described->layout = layout;
    described->granule = TILE_ROWS * layout->columns;
    return described;
}
