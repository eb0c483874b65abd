#include "io/zstd/seekable.h"

#include <string.h>
#include <xxhash.h>
#include <zstd.h>

#include "base/arith.h"
#include "io/zstd/inflate.h"

enum {
    LARGEST_FRAME = 8 << 20,
    BATCH_BYTES = 1 << 20, /* of neighbouring frames that one read of the file may take */
    FRAME_HEADER_BYTES = 18,
};

typedef struct {
    Source source;
    const Source *compressed;
    SeekTable table;
    uint64_t id; /* in the cache */
} Seekable;

typedef struct {
    const Seekable *file;
    const Frame *first, *end;
} Batch;

static uint64_t stored_bytes(const Frame *first, const Frame *last)
{
    return last->stored_offset + last->stored_bytes - first->stored_offset;
}

static bool inflate_frame(const Seekable *file, const Frame *frame, const uint8_t *stored, uint8_t *out, Error *err)
{
    const size_t bytes = ZSTD_decompress(out, frame->bytes, stored, frame->stored_bytes);
    if (ZSTD_isError(bytes)) {
        inflate_explain(bytes, err);
        return inflate_blame(file->compressed, frame->stored_offset, err);
    }
    if (!seek_table_check_frame(&file->table, frame, bytes, XXH64(out, bytes, 0), err))
        return inflate_blame(file->compressed, frame->stored_offset, err);
    return true;
}

/* `stored` is a buffer for the compressed bytes of the whole batch. */
static bool read_and_inflate(const Batch *batch, uint8_t *stored, uint8_t *out, Error *err)
{
    const Frame *first = batch->first;
    if (!source_read(batch->file->compressed, first->stored_offset, stored, stored_bytes(first, batch->end - 1), err))
        return false;
    for (const Frame *frame = first; frame != batch->end; frame++) {
        const uint8_t *from = stored + (frame->stored_offset - first->stored_offset);
        uint8_t *to = out + (frame->offset - first->offset);
        if (!inflate_frame(batch->file, frame, from, to, err))
            return false;
    }
    return true;
}

static bool inflate_batch(void *context, void *out, Error *err)
{
    const Batch *batch = context;
    Cache *cache = batch->file->source.open_state->runtime->cache;
    Blob *scratch = cache_scratch(cache, stored_bytes(batch->first, batch->end - 1), err);
    if (!scratch)
        return false;
    const bool is_inflated = read_and_inflate(batch, blob_data(scratch), out, err);
    cache_unpin(cache, scratch);
    return is_inflated;
}

/* The frame stays in the cache, since the rest of it is likely to be wanted next. */
static bool read_part(const Seekable *file, const Frame *frame, uint64_t skipped, void *out, size_t bytes, Error *err)
{
    Cache *cache = file->source.open_state->runtime->cache;
    const BlobKey key = {
        .owner = file->source.open_state->id,
        .item = file->id,
        .index = (uint64_t)(frame - file->table.frames),
    };
    Batch batch = {.file = file, .first = frame, .end = frame + 1};
    Blob *blob = cache_get(cache, key, frame->bytes, inflate_batch, &batch, err);
    if (!blob)
        return false;
    memcpy(out, (const uint8_t *)blob_data(blob) + skipped, bytes);
    cache_unpin(cache, blob);
    return true;
}

/* Gives the frames that lie wholly in a range, from its start, as far as one batch goes. There may be none. */
static Batch whole_frames(const Seekable *file, const Frame *first, uint64_t offset, uint64_t end)
{
    Batch batch = {.file = file, .first = first, .end = first};
    if (first->offset != offset)
        return batch;
    for (const Frame *frame = first; frame < file->table.frames + file->table.count; frame++) {
        if (frame->offset + frame->bytes > end)
            break;
        if (frame != first && stored_bytes(first, frame) > BATCH_BYTES)
            break;
        batch.end = frame + 1;
    }
    return batch;
}

static bool read_seekable(const Source *source, uint64_t offset, void *out, size_t bytes, Error *err)
{
    const Seekable *file = (const Seekable *)source;
    const uint64_t end = offset + bytes;
    for (uint64_t at = offset; at < end;) {
        const Frame *frame = seek_table_find(&file->table, at);
        Batch batch = whole_frames(file, frame, at, end);
        const bool is_whole = batch.end != frame;
        const Frame *last = is_whole ? batch.end - 1 : frame;
        const uint64_t stop = min_u64(last->offset + last->bytes, end);
        uint8_t *to = (uint8_t *)out + (at - offset);
        const bool is_read =
            is_whole ? inflate_batch(&batch, to, err) : read_part(file, frame, at - frame->offset, to, stop - at, err);
        if (!is_read)
            return false;
        at = stop;
    }
    return true;
}

static void announce_frames(const Source *source, uint64_t offset, uint64_t bytes, bool may_go_on)
{
    const Seekable *file = (const Seekable *)source;
    const Frame *first = seek_table_find(&file->table, offset);
    const Frame *last = seek_table_find(&file->table, offset + bytes - 1);
    file->compressed->announce(file->compressed, first->stored_offset, stored_bytes(first, last), may_go_on);
}

/* Nothing protects the table itself, and one wrong size would shift every later frame, each with a good checksum.
 * Writers cut frames of one size, so it takes few reads to confirm each size that differs from the one before. */
static bool confirm_sizes(const Seekable *file, Error *err)
{
    uint64_t inflated = 0;
    for (size_t i = 0; i + 1 < file->table.count; i++) {
        const Frame *frame = &file->table.frames[i];
        if (i && frame->bytes == frame[-1].bytes)
            continue;
        uint8_t header[FRAME_HEADER_BYTES];
        const size_t header_bytes = min_u64(sizeof header, frame->stored_bytes);
        if (!source_read(file->compressed, frame->stored_offset, header, header_bytes, err))
            return false;
        if (ZSTD_getFrameContentSize(header, header_bytes) == frame->bytes)
            continue;
        /* The header does not confirm the size, so the frame is inflated, by a read of no bytes. */
        inflated += frame->bytes;
        if (!inflate_check_limit(file->compressed, inflated, err))
            return false;
        if (!read_part(file, frame, 0, header, 0, err))
            return false;
    }
    return true;
}

static void raise_working_bytes(Seekable *file)
{
    uint64_t needed = min_u64(BATCH_BYTES, file->compressed->size);
    for (size_t i = 0; i < file->table.count; i++)
        needed = max_u64(needed, (uint64_t)file->table.frames[i].bytes + file->table.frames[i].stored_bytes);
    source_set_working_bytes(&file->source, needed + file->compressed->working_bytes);
}

bool seekable_suits(const SeekTable *table)
{
    for (size_t i = 0; i < table->count; i++) {
        if (table->frames[i].bytes > LARGEST_FRAME || table->frames[i].stored_bytes > ZSTD_compressBound(LARGEST_FRAME))
            return false;
    }
    return true;
}

Source *seekable_open(const Source *compressed, const SeekTable *table, Arena *arena, Error *err)
{
    Seekable *file = arena_new(arena, Seekable, err);
    if (!file)
        return NULL;
    *file = (Seekable){.source = *compressed, .compressed = compressed, .table = *table, .id = cache_new_id()};
    file->source.size = table->bytes;
    file->source.read = read_seekable;
    file->source.announce = compressed->announce ? announce_frames : NULL;
    file->source.is_compressed = true;
    raise_working_bytes(file);
    return confirm_sizes(file, err) ? &file->source : NULL;
}
