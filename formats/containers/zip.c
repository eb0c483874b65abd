/* A zip file ends with a directory, a zip64 end and its locator if the file needs them, and an end with a comment. */
#include "formats/containers/zip.h"

#include <inttypes.h>
#include <string.h>

#include "base/limits.h"
#include "base/scope.h"
#include "io/checksum.h"
#include "io/cursor.h"
#include "kernels/numbers.h"

/* These give each record's size, and the offsets of the fields that qfs reads. */
enum { END_BYTES = 22, END_COUNT_AT = 10, END_SIZE_AT = 12, END_DIRECTORY_AT = 16, END_COMMENT_LENGTH_AT = 20 };
enum { LOCATOR_BYTES = 20, LOCATOR_END64_AT = 8 };
enum { END64_BYTES = 56, END64_COUNT_AT = 32, END64_SIZE_AT = 40, END64_DIRECTORY_AT = 48 };
enum {
    ENTRY_BYTES = 46,
    ENTRY_FLAGS_AT = 8,
    ENTRY_METHOD_AT = 10,
    ENTRY_CRC_AT = 16,
    ENTRY_STORED_SIZE_AT = 20,
    ENTRY_SIZE_AT = 24,
    ENTRY_NAME_LENGTH_AT = 28,
    ENTRY_EXTRAS_LENGTH_AT = 30,
    ENTRY_COMMENT_LENGTH_AT = 32,
    ENTRY_HEADER_AT = 42,
};
enum { LOCAL_BYTES = 30, LOCAL_NAME_LENGTH_AT = 26, LOCAL_EXTRAS_LENGTH_AT = 28 };

enum { ZIP64_EXTRA = 1 }; /* the id of an extra */
enum { ENCRYPTED = 1 };   /* a flag */

static bool read_end64(const Source *source, const uint8_t *locator, uint64_t *count, Span *directory, Error *err)
{
    uint8_t record[END64_BYTES];
    if (!source_read(source, LOAD(uint64_t, locator + LOCATOR_END64_AT), record, sizeof record, err))
        return false;
    *count = LOAD(uint64_t, record + END64_COUNT_AT);
    directory->offset = LOAD(uint64_t, record + END64_DIRECTORY_AT);
    directory->bytes = LOAD(uint64_t, record + END64_SIZE_AT);
    if (memcmp(record, "PK\6\6", 4))
        return fail_file(err, ERROR_DAMAGED, "%s: its zip64 locator leads to no end record", source->path);
    return true;
}

static bool find_end(const Source *source, uint64_t *count, Span *directory, Error *err)
{
    const uint64_t size = min_u64(source->size, LOCATOR_BYTES + END_BYTES + UINT16_MAX);
    AUTO_FREE uint8_t *tail = malloc(size + 1);
    if (!tail)
        return fail_memory(err);
    if (!source_read(source, source->size - size, tail, size, err))
        return false;
    for (uint64_t end = size; end >= END_BYTES; end--) {
        const uint8_t *record = tail + end - END_BYTES;
        if (memcmp(record, "PK\5\6", 4) || LOAD(uint16_t, record + END_COMMENT_LENGTH_AT) > size - end)
            continue;
        *count = LOAD(uint16_t, record + END_COUNT_AT);
        *directory = (Span){
            .source = source,
            .offset = LOAD(uint32_t, record + END_DIRECTORY_AT),
            .bytes = LOAD(uint32_t, record + END_SIZE_AT),
        };
        if (record - tail < LOCATOR_BYTES || memcmp(record - LOCATOR_BYTES, "PK\6\7", 4))
            return true;
        return read_end64(source, record - LOCATOR_BYTES, count, directory, err);
    }
    return fail_file(err, ERROR_DAMAGED,
                     "%s: the file is truncated: it starts as a zip file, but has no directory at its end",
                     source->path);
}

/* An extra is a u16 id, a u16 length and its data. The zip64 extra has 64 bits for each of `fields` that is all
 * ones. */
static void read_extras(Cursor *cursor, uint64_t bytes, uint64_t *const fields[3])
{
    const uint64_t end = cursor->position + bytes;
    while (cursor->position + 4 <= end && !cursor->failed) {
        const uint16_t id = cursor_u16(cursor);
        const uint64_t length = cursor_u16(cursor);
        const uint64_t next = min_u64(cursor->position + length, end);
        for (size_t i = 0; id == ZIP64_EXTRA && i < 3; i++) {
            if (*fields[i] == UINT32_MAX && cursor->position + sizeof(uint64_t) <= next)
                *fields[i] = cursor_u64(cursor);
        }
        cursor->position = next;
    }
    cursor->position = end;
}

static bool read_entry(Cursor *cursor, Zip *zip, Arena *arena)
{
    uint8_t record[ENTRY_BYTES];
    cursor_read(cursor, record, sizeof record);
    if (memcmp(record, "PK\1\2", 4))
        return cursor_reject(cursor, ERROR_DAMAGED, "entry %zu of its zip directory has no signature",
                             zip->entries.count);
    ZipEntry entry = {
        .name = cursor_text(cursor, LOAD(uint16_t, record + ENTRY_NAME_LENGTH_AT), arena),
        .header = LOAD(uint32_t, record + ENTRY_HEADER_AT),
        .bytes = LOAD(uint32_t, record + ENTRY_SIZE_AT),
        .flags = LOAD(uint16_t, record + ENTRY_FLAGS_AT),
        .method = LOAD(uint16_t, record + ENTRY_METHOD_AT),
        .crc = LOAD(uint32_t, record + ENTRY_CRC_AT),
    };
    uint64_t stored_bytes = LOAD(uint32_t, record + ENTRY_STORED_SIZE_AT);
    uint64_t *const zip64_fields[] = {&entry.bytes, &stored_bytes, &entry.header};
    read_extras(cursor, LOAD(uint16_t, record + ENTRY_EXTRAS_LENGTH_AT), zip64_fields);
    if (!cursor_skip(cursor, LOAD(uint16_t, record + ENTRY_COMMENT_LENGTH_AT)))
        return false;
    if (names_get(&zip->by_name, entry.name))
        return cursor_reject(cursor, ERROR_DAMAGED, "it has two zip entries named %s", entry.name);
    if (!entry.method && !(entry.flags & ENCRYPTED) && stored_bytes != entry.bytes)
        return cursor_reject(cursor, ERROR_DAMAGED, "zip entry %s has %" PRIu64 " bytes, stored in %" PRIu64,
                             entry.name, entry.bytes, stored_bytes);
    const ZipEntry *kept = arena_copy(arena, &entry, sizeof entry, cursor->err);
    return list_push(&zip->entries, arena, kept, cursor->err) &&
           names_put(&zip->by_name, arena, entry.name, kept, cursor->err);
}

bool zip_read_directory(Zip *zip, const Source *source, Arena *arena, Error *err)
{
    *zip = (Zip){.source = source};
    uint64_t count;
    AUTO_CURSOR Cursor cursor = {.err = err};
    if (!find_end(source, &count, &cursor.span, err))
        return false;
    if (count > 2 * LIMIT_TENSORS)
        return cursor_reject(&cursor, ERROR_LIMIT, "%" PRIu64 " zip entries are past the limit of %" PRIu64, count,
                             2 * LIMIT_TENSORS);
    if (size_add(cursor.span.offset, cursor.span.bytes) > source->size)
        return cursor_reject(&cursor, ERROR_DAMAGED, "its zip directory ends past the file's %" PRIu64 " bytes",
                             source->size);
    for (uint64_t i = 0; i < count; i++) {
        if (!read_entry(&cursor, zip, arena))
            return false;
    }
    return true;
}

/* Moves a span from an entry's local header to its bytes. Only that header has the length of its own extras. */
static bool step_over_header(Span *span, const char *name, Error *err)
{
    const Source *source = span->source;
    uint8_t record[LOCAL_BYTES];
    if (!source_read(source, span->offset, record, sizeof record, err))
        return false;
    span->offset +=
        LOCAL_BYTES + LOAD(uint16_t, record + LOCAL_NAME_LENGTH_AT) + LOAD(uint16_t, record + LOCAL_EXTRAS_LENGTH_AT);
    if (memcmp(record, "PK\3\4", 4) || size_add(span->offset, span->bytes) > source->size)
        return fail_file(err, ERROR_DAMAGED,
                         "%s: the %" PRIu64 " bytes of zip entry %s are not where the directory says", source->path,
                         span->bytes, name);
    return true;
}

static Span from_header(const Zip *zip, const ZipEntry *entry)
{
    return (Span){.source = zip->source, .offset = entry->header, .bytes = entry->bytes};
}

bool zip_locate(const Zip *zip, ZipEntry *entry, Error *err)
{
    if (entry->span.source)
        return true;
    if (entry->method || entry->flags & ENCRYPTED)
        return fail_file(err, ERROR_UNSUPPORTED, "%s: zip entry %s is %s; expected it to be stored as it is",
                         zip->source->path, entry->name, entry->flags & ENCRYPTED ? "encrypted" : "compressed");
    Span span = from_header(zip, entry);
    if (!step_over_header(&span, entry->name, err))
        return false;
    entry->span = span;
    return true;
}

bool zip_add_checksums(const Zip *zip, List *checksums, Arena *arena, Error *err)
{
    list_each (const ZipEntry, entry, &zip->entries) {
        /* torch writes 0 when it is told not to compute sums. */
        if (!entry->crc || entry->method || entry->flags & ENCRYPTED)
            continue;
        Checksum checksum = {.span = entry->span, .entry = entry->name};
        if (!entry->span.source) {
            checksum.span = from_header(zip, entry);
            checksum.locate = step_over_header;
        }
        if (!checksum_add_crc32(checksums, checksum, entry->crc, arena, err))
            return false;
    }
    return true;
}
