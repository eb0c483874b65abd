#include "formats/codecs/bands.h"

#include <string.h>

enum {
    STAGINGS_IN_BAND = 8,
    CACHED_BATCH_BYTES = 256 << 10,
    /* The reader waits for a band, so threads share a large one. */
    BAND_BYTES_PER_THREAD = 2 << 20,
    MAX_THREADS = 4,
    CACHE_LINE = 64,
    TILES_IN_SLAB = SLAB_ROWS / TILE_ROWS,
    /* Lines that are rearranged together, so that each tile gets whole cache lines at a time. */
    RETILED_LINES = 128,
    RUN_COLUMNS = DECODE_CHUNK / TILE_ROWS,
    /* Not a power of two, or the rows of a tile would share their sets in the L1 cache. */
    RUN_STRIDE = RUN_COLUMNS + CACHE_LINE / sizeof(float),
};

static uint64_t tiles_bytes(const Banded *layout, uint64_t rows)
{
    return size_mul(div_ceil(rows, TILE_ROWS), layout->tile_bytes);
}

static uint64_t band_bytes(const Banded *layout, uint64_t rows)
{
    return size_add(tiles_bytes(layout, rows), size_mul(div_ceil(rows, SLAB_ROWS), layout->slab_scale_bytes));
}

/* A band's pieces of the lines, which several threads take in batches. */
typedef struct {
    const Band *band;
    const Lines *lines;
    VisitPieces *visit;
    uint64_t start, piece_bytes, batch_lines;
    _Atomic uint64_t next_line;
    atomic_bool has_failed;
} BandRead;

static bool read_pieces(const BandRead *read, const Pieces *pieces, Error *err)
{
    const Lines *lines = read->lines;
    const uint64_t offset = (read->band->plane * lines->lines + pieces->first_line) * lines->line_bytes + read->start;
    if (pieces->piece_bytes == lines->line_bytes)
        return span_read(lines->span, offset, pieces->bytes, pieces->count * pieces->piece_bytes, err);
    for (uint64_t i = 0; i < pieces->count; i++) {
        if (!span_read(lines->span, offset + i * lines->line_bytes, pieces->bytes + i * pieces->piece_bytes,
                       pieces->piece_bytes, err))
            return false;
    }
    return true;
}

static bool visit_batches(BandRead *read, uint8_t *staging, Error *err)
{
    for (uint64_t line;
         !read->has_failed && (line = atomic_fetch_add(&read->next_line, read->batch_lines)) < read->lines->lines;) {
        const Pieces pieces = {line, min_u64(read->batch_lines, read->lines->lines - line), staging, read->piece_bytes};
        if (!read_pieces(read, &pieces, err))
            return false;
        read->visit(read->band, &pieces);
    }
    return true;
}

static void take_part(void *context)
{
    BandRead *read = context;
    Decode *decode = read->band->decode;
    Error err;
    Blob *staging = cache_scratch(decode->cache, read->batch_lines * read->piece_bytes, &err);
    if ((!staging || !visit_batches(read, blob_data(staging), &err)) && !atomic_exchange(&read->has_failed, true))
        *decode->err = err;
    if (staging)
        cache_unpin(decode->cache, staging);
}

bool band_read(const Band *band, const Lines *lines, VisitPieces *visit)
{
    const Banded *layout = band->layout;
    BandRead read = {band, lines, visit, band->first_row / SLAB_ROWS * lines->slab_bytes};
    read.piece_bytes = min_u64(div_ceil(band->rows, SLAB_ROWS) * lines->slab_bytes, lines->line_bytes - read.start);
    read.batch_lines = min_u64(layout->staging_bytes / read.piece_bytes, lines->lines);
    /* Only whole lines can share a read. Other batches had better stay in the CPU's cache. */
    if (read.piece_bytes < lines->line_bytes)
        read.batch_lines = min_u64(read.batch_lines, round_up(div_ceil(CACHED_BATCH_BYTES, read.piece_bytes), 16));
    pool_run(band->decode->tenant->runtime->pool,
             (unsigned)min_u64(layout->threads, div_ceil(lines->lines, read.batch_lines)), take_part, &read);
    return !read.has_failed;
}

/* Transposes units of eight words. The last tile's missing rows get whatever follows, and are never emitted. */
static void transpose_octets(const uint8_t *in, size_t in_stride, size_t lines, size_t width, uint8_t *out,
                             size_t out_stride)
{
    enum { UNIT = TILE_ROWS * sizeof(uint32_t) };
    for (size_t unit = 0; unit < width; unit++) {
        for (size_t line = 0; line < lines; line++)
            memcpy(out + unit * out_stride + line * UNIT, in + line * in_stride + unit * UNIT, UNIT);
    }
}

static void retile(const Band *band, const Pieces *pieces)
{
    const uint64_t unit = band->layout->codes.slab_bytes / TILES_IN_SLAB;
    const __auto_type transpose =
        unit == sizeof(uint32_t) ? SIMD_PICK(tile_kernels, band->decode->simd)->transpose : transpose_octets;
    for (uint64_t line = 0; line < pieces->count; line += RETILED_LINES)
        transpose(pieces->bytes + line * pieces->piece_bytes, pieces->piece_bytes,
                  min_u64(RETILED_LINES, pieces->count - line), div_ceil(band->rows, TILE_ROWS),
                  band->tiles + (pieces->first_line + line) * unit, band->layout->tile_bytes);
}

static void place_band(Band *band, void *data)
{
    band->tiles = data;
    band->scales = band->tiles + tiles_bytes(band->layout, band->rows);
}

static bool fill_band(void *context, void *data, Error *err)
{
    (void)err; /* it is the decode's */
    Band *band = context;
    place_band(band, data);
    return band_read(band, &band->layout->codes, retile) && band->layout->codec->fill_scales(band);
}

static void emit_tile(const Band *band, uint64_t tile)
{
    const Banded *layout = band->layout;
    const uint64_t first_row = band->plane * layout->rows + band->first_row + tile * TILE_ROWS;
    const uint64_t rows = min_u64(TILE_ROWS, band->rows - tile * TILE_ROWS);
    const Output *output = band->decode->output;
    /* Writing in place lets the arithmetic overlap the wait for memory. */
    void *place = decode_place(band->decode, first_row * layout->columns, TILE_ROWS * layout->columns);
    if (place && rows == TILE_ROWS && layout->columns % 8 == 0) {
        const TileOutput whole = {place, layout->columns, layout->columns, (FloatFormat)output->type};
        layout->codec->decode_tile(band, tile, 0, &whole);
        return;
    }
    _Alignas(CACHE_LINE) float values[TILE_ROWS * RUN_STRIDE];
    for (uint64_t column = 0; column < layout->columns; column += RUN_COLUMNS) {
        const size_t count = min_u64(RUN_COLUMNS, layout->columns - column);
        layout->codec->decode_tile(band, tile, column,
                                   &(TileOutput){values, round_up(count, 8), RUN_STRIDE, FLOAT_F32});
        for (uint64_t row = 0; row < rows; row++)
            decode_emit(band->decode, (first_row + row) * layout->columns + column, values + row * RUN_STRIDE, count);
    }
}

/* Pins one band at a time, which decode_table() cannot do: under a small cache a range spans many. */
static bool decode_banded(Decode *decode)
{
    const Banded *layout = decode->tensor->layout;
    Band band = {.layout = layout, .decode = decode};
    if (layout->codec->fill_table &&
        !(band.table = decode_table(decode, 0, layout->table_bytes, layout->codec->fill_table)))
        return false;

    const uint64_t end = (decode->first + decode->count) / layout->columns;
    for (uint64_t row = decode->first / layout->columns; row < end;) {
        band.plane = row / layout->rows;
        band.first_row = row % layout->rows / layout->band_rows * layout->band_rows;
        band.rows = min_u64(layout->band_rows, layout->rows - band.first_row);
        const uint64_t top = band.plane * layout->rows + band.first_row;
        Blob *blob = cache_get(decode->cache, tensor_key(decode->tensor, SLOT_BAND, top), band_bytes(layout, band.rows),
                               fill_band, &band, decode->err);
        if (!blob)
            return false;
        place_band(&band, blob_data(blob));
        for (; row < min_u64(end, top + band.rows); row += TILE_ROWS)
            emit_tile(&band, (row - top) / TILE_ROWS);
        cache_unpin(decode->cache, blob);
    }
    return true;
}

static uint64_t working_bytes(const Tensor *tensor, uint64_t count)
{
    (void)count;
    const Banded *layout = tensor->layout;
    /* The caller covers one thread's use of the source. */
    const uint64_t reading =
        layout->threads * layout->staging_bytes + (layout->threads - 1) * tensor->source->tenant->source_working_bytes;
    return size_add(band_bytes(layout, layout->band_rows), size_add(reading, layout->table_bytes));
}

/* The fewest bands that fit, of even size. */
static void plan_bands(Banded *layout, const Runtime *runtime)
{
    /* An odd number of cache lines, so that the tiles spread over the cache's sets while they are written. */
    layout->tile_bytes =
        round_up(layout->codes.lines * layout->codes.slab_bytes / TILES_IN_SLAB, CACHE_LINE) | CACHE_LINE;
    const uint64_t budget = decode_band_budget(runtime);
    const uint64_t slabs = div_ceil(layout->rows, SLAB_ROWS);
    const uint64_t bands = div_ceil(slabs, max_u64(budget / band_bytes(layout, SLAB_ROWS), 1));
    layout->band_rows = div_ceil(slabs, bands) * SLAB_ROWS;
    const uint64_t shares = band_bytes(layout, layout->band_rows) / BAND_BYTES_PER_THREAD;
    layout->threads = max_u64(min_u64(min_u64(runtime->threads, MAX_THREADS), shares), 1);
    const uint64_t staging = min_u64(budget / STAGINGS_IN_BAND, layout->codes.span.bytes / layout->planes);
    layout->staging_bytes = max_u64(staging / layout->threads, layout->band_rows * sizeof(uint32_t));
}

bool banded_add(Model *model, const Tensor *tensor, const Banded *layout, Error *err)
{
    static const Decoder decoder = {working_bytes, decode_banded};
    Banded *banded = arena_copy(&model->arena, layout, sizeof *layout, err);
    if (!banded)
        return false;
    plan_bands(banded, model->tenant->runtime);

    Tensor described = *tensor;
    described.stored_bytes += banded->codes.span.bytes;
    described.source = banded->codes.span.source;
    described.decoder = &decoder;
    described.layout = banded;
    described.granule = TILE_ROWS * banded->columns;
    return model_add(model, &described, err);
}
