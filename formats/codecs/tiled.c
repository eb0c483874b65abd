#include "formats/codecs/tiled.h"

#include "io/views/strided.h"

enum {
    RUN_COLUMNS = DECODE_CHUNK / TILE_ROWS,
    /* Not a power of two, or the rows of a tile would share their sets in the L1 cache. */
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
        const TileOutput whole = {place, layout->columns, layout->columns, (FloatFormat)decode->output->type};
        layout->codec->decode(tile, 0, &whole);
        return;
    }
    _Alignas(64) float values[TILE_ROWS * RUN_STRIDE];
    for (uint64_t column = 0; column < layout->columns; column += RUN_COLUMNS) {
        const size_t count = min_u64(RUN_COLUMNS, layout->columns - column);
        layout->codec->decode(tile, column, &(TileOutput){values, round_up(count, 8), RUN_STRIDE, FLOAT_F32});
        for (uint64_t row = 0; row < rows; row++)
            decode_emit(decode, (first_row + row) * layout->columns + column, values + row * RUN_STRIDE, count);
    }
}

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

static bool decode_tiles(Decode *decode)
{
    const Tiled *layout = decode->tensor->layout;
    LoadedTile tile = {layout, decode->simd, .scratch = decode_scratch(decode, layout->scratch_bytes)};
    if (!tile.scratch || (layout->codec->fill_table &&
                          !(tile.table = decode_table(decode, 0, layout->table_bytes, layout->codec->fill_table))))
        return false;
    const uint64_t first = decode->first / layout->columns;
    const uint64_t end = first + decode->count / layout->columns;
    for (uint64_t row = first; row < end; row += TILE_ROWS) {
        for (size_t i = 0; i < MAX_TILE_PARTS && layout->parts[i].lines; i++) {
            const TilePart *part = &layout->parts[i];
            const uint64_t bytes = piece_bytes(part);
            if ((row == first && !(tile.parts[i] = decode_scratch(decode, bytes))) ||
                ((row == first || row % part->rows == 0) &&
                 !span_read(part->span, row / part->rows * bytes, (void *)tile.parts[i], bytes, decode->err)))
                return false;
        }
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

const Tensor *tiled_create(const Tensor *tensor, const Tiled *given, Arena *arena, Error *err)
{
    static const Decoder decoder = {working_bytes, decode_tiles, prepare_tiles};
    Tiled *layout = arena_copy(arena, given, sizeof *given, err);
    Tensor *described = layout ? tensor_keep(tensor, arena, err) : NULL;
    if (!described)
        return NULL;
    /* The last tile's missing rows get whatever follows them, and are never emitted. */
    for (TilePart *part = layout->parts; part < layout->parts + MAX_TILE_PARTS && part->lines; part++) {
        const uint64_t plane_bytes = part->span.bytes / layout->planes;
        const Strided pieces = {part->span,
                                part->bytes,
                                {{layout->planes, plane_bytes},
                                 {div_ceil(layout->rows, part->rows), part->bytes},
                                 {part->lines, plane_bytes / part->lines}}};
        described->stored_bytes += part->span.bytes;
        if (!(part->span = strided_view(&pieces, arena, err)).source)
            return NULL;
    }
    described->source = source_file(layout->parts[0].span.source);
    described->is_gathered = true;
    described->decoder = &decoder;
    described->layout = layout;
    described->granule = TILE_ROWS * layout->columns;
    return described;
}
