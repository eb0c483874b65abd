#include "io/zstd/seek_table.h"

#include <string.h>

#include "base/limits.h"
#include "io/cursor.h"

#define HEADER_MAGIC 0x184D2A5EU
#define FOOTER_MAGIC 0x8F92EAB1U
enum { FLAG_CHECKSUMS = 0x80, FLAGS_RESERVED = 0x7c, SMALLEST_FRAME = 8 };
enum { ENTRY_BYTES = 8, ENTRY_WITH_CHECKSUM_BYTES = 12 };

typedef struct {
    uint32_t magic, bytes_after;
} Header;

typedef struct __attribute__((packed)) {
    uint32_t frames;
    uint8_t flags;
    uint32_t magic;
} Footer;

static uint64_t table_bytes(Footer footer)
{
    const uint64_t entry_bytes = footer.flags & FLAG_CHECKSUMS ? ENTRY_WITH_CHECKSUM_BYTES : ENTRY_BYTES;
    return sizeof(Header) + footer.frames * entry_bytes + sizeof(Footer);
}

#define fail_damaged(err, path, format, ...)                                                                           \
    fail_file(err, ERROR_DAMAGED, "%s: the zstd seek table is damaged: " format, path, __VA_ARGS__)

static bool check_footer(const Source *compressed, Footer footer, Error *err)
{
    if (footer.flags & FLAGS_RESERVED)
        return fail_file(err, ERROR_UNSUPPORTED,
                         "%s: the zstd seek table has the flags 0x%02x; expected no reserved bit to be set",
                         compressed->path, footer.flags);
    if (table_bytes(footer) + (uint64_t)footer.frames * SMALLEST_FRAME > compressed->size)
        return fail_damaged(err, compressed->path, "%" PRIu32 " frames do not fit in a file of %" PRIu64 " bytes",
                            footer.frames, compressed->size);
    if (footer.frames > LIMIT_ZSTD_FRAMES)
        return fail_file(err, ERROR_LIMIT, "%s: the zstd seek table has %" PRIu32 " frames, past the limit of %d",
                         compressed->path, footer.frames, LIMIT_ZSTD_FRAMES);
    return true;
}

static bool read_header(Cursor *cursor)
{
    Header header;
    if (!cursor_read(cursor, &header, sizeof header))
        return false;
    const uint64_t bytes_after = cursor->span.bytes - sizeof header;
    if (header.magic != HEADER_MAGIC || header.bytes_after != bytes_after)
        return fail_damaged(cursor->err, cursor->span.source->path,
                            "it has the magic number 0x%08" PRIX32 " and the size %" PRIu32
                            "; expected 0x%08X and %" PRIu64,
                            header.magic, header.bytes_after, HEADER_MAGIC, bytes_after);
    return true;
}

static bool read_entries(Cursor *cursor, SeekTable *table)
{
    const char *path = cursor->span.source->path;
    uint64_t stored = 0;
    for (size_t i = 0; i < table->count; i++) {
        Frame *frame = &table->frames[i];
        *frame = (Frame){.stored_offset = stored, .offset = table->bytes};
        frame->stored_bytes = cursor_u32(cursor);
        frame->bytes = cursor_u32(cursor);
        frame->checksum = table->has_checksums ? cursor_u32(cursor) : 0;
        if (cursor->failed)
            return false;
        if (frame->stored_bytes < SMALLEST_FRAME)
            return fail_damaged(cursor->err, path, "frame %zu takes %" PRIu32 " bytes; expected at least %d", i,
                                frame->stored_bytes, SMALLEST_FRAME);
        stored += frame->stored_bytes;
        table->bytes += frame->bytes;
    }
    if (stored != cursor->span.offset)
        return fail_damaged(cursor->err, path, "its frames take %" PRIu64 " bytes; expected the %" PRIu64 " before it",
                            stored, cursor->span.offset);
    return true;
}

bool seek_table_read(const Source *compressed, Arena *arena, SeekTable *table, Error *err)
{
    *table = (SeekTable){0};
    Footer footer;
    if (compressed->size < sizeof footer)
        return true;
    if (!source_read(compressed, compressed->size - sizeof footer, &footer, sizeof footer, err))
        return false;
    if (footer.magic != FOOTER_MAGIC)
        return true;
    if (!check_footer(compressed, footer, err))
        return false;

    const uint64_t bytes = table_bytes(footer);
    const Span span = {.source = compressed, .offset = compressed->size - bytes, .bytes = bytes};
    AUTO_CURSOR Cursor cursor = {.span = span, .err = err};
    if (!read_header(&cursor))
        return false;
    table->count = footer.frames;
    table->has_checksums = footer.flags & FLAG_CHECKSUMS;
    table->frames = arena_array(arena, table->count, sizeof(Frame), err);
    return table->frames && read_entries(&cursor, table);
}

const Frame *seek_table_find(const SeekTable *table, uint64_t offset)
{
    /* The search finds the last frame that starts at or before the byte, and so passes over empty ones. */
    size_t low = 0;
    size_t high = table->count;
    while (high - low > 1) {
        const size_t middle = low + (high - low) / 2;
        if (table->frames[middle].offset <= offset)
            low = middle;
        else
            high = middle;
    }
    return &table->frames[low];
}

bool seek_table_check_frame(const SeekTable *table, const Frame *frame, uint64_t bytes, uint64_t hash, Error *err)
{
    if (bytes != frame->bytes)
        return fail(err, "it inflates to %" PRIu64 " bytes; the seek table says %" PRIu32, bytes, frame->bytes);
    if (table->has_checksums && bytes && (uint32_t)hash != frame->checksum)
        return fail(err, "its checksum is %08" PRIx32 "; the seek table says %08" PRIx32, (uint32_t)hash,
                    frame->checksum);
    return true;
}

const uint8_t *seek_table_encode(const Frame *frames, size_t count, Arena *arena, size_t *bytes, Error *err)
{
    const Footer footer = {.frames = (uint32_t)count, .flags = FLAG_CHECKSUMS, .magic = FOOTER_MAGIC};
    *bytes = table_bytes(footer);
    uint8_t *encoded = arena_array(arena, *bytes, 1, err);
    if (!encoded)
        return NULL;
    const Header header = {.magic = HEADER_MAGIC, .bytes_after = (uint32_t)(*bytes - sizeof(Header))};
    uint8_t *at = mempcpy(encoded, &header, sizeof header);
    for (size_t i = 0; i < count; i++) {
        const uint32_t entry[] = {frames[i].stored_bytes, frames[i].bytes, frames[i].checksum};
        at = mempcpy(at, entry, sizeof entry);
    }
    memcpy(at, &footer, sizeof footer);
    return encoded;
}
