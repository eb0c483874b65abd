#include "io/cursor.h"

#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "base/scope.h"
#include "base/text.h"

enum { SMALLEST_READ = 512, LARGEST_READ = 1 << 20 };

void cursor_free(Cursor *cursor)
{
    free(cursor->buffer);
}

bool cursor_require(Cursor *cursor, uint64_t bytes)
{
    const Span span = cursor->span;
    if (!cursor->failed && size_add(cursor->position, bytes) > span.bytes) {
        error_set_file(cursor->err, ERROR_DAMAGED,
                       "%s: truncated or damaged: a field at byte %" PRIu64 " needs %" PRIu64 " bytes, but %" PRIu64
                       " are left",
                       span.source->path, span.offset + cursor->position, bytes,
                       span.bytes - min_u64(cursor->position, span.bytes));
        cursor->failed = true;
        cursor->ran_out = true;
    }
    return !cursor->failed;
}

/* Reads grow while the parser walks on, and start small again after it leaps over a payload. */
static bool refill(Cursor *cursor)
{
    const bool is_walking = cursor->position - cursor->buffer_position <= 2 * cursor->buffer_bytes;
    const uint64_t wanted = is_walking ? min_u64(8 * cursor->buffer_bytes, LARGEST_READ) : 0;
    const uint64_t bytes = min_u64(max_u64(wanted, SMALLEST_READ), cursor->span.bytes - cursor->position);
    if (bytes > cursor->buffer_bytes) {
        free(cursor->buffer);
        cursor->buffer = malloc(bytes);
    }
    cursor->buffer_position = cursor->position;
    cursor->buffer_bytes = bytes;
    if (!cursor->buffer)
        return fail_memory(cursor->err);
    return span_read(cursor->span, cursor->position, cursor->buffer, bytes, cursor->err);
}

bool cursor_read(Cursor *cursor, void *out, size_t bytes)
{
    cursor_require(cursor, bytes);
    for (size_t done = 0; done < bytes && !cursor->failed;) {
        const uint64_t at = cursor->position - cursor->buffer_position;
        if (at >= cursor->buffer_bytes) {
            cursor->failed = !refill(cursor);
            continue;
        }
        const size_t piece = min_u64(bytes - done, cursor->buffer_bytes - at);
        memcpy((uint8_t *)out + done, cursor->buffer + at, piece);
        cursor->position += piece;
        done += piece;
    }
    if (cursor->failed)
        memset(out, 0, bytes);
    return !cursor->failed;
}

bool cursor_skip(Cursor *cursor, uint64_t bytes)
{
    if (cursor_require(cursor, bytes))
        cursor->position += bytes;
    return !cursor->failed;
}

static uint64_t read_unsigned(Cursor *cursor, size_t bytes)
{
    uint64_t value = 0;
    cursor_read(cursor, &value, bytes);
    return value;
}

uint8_t cursor_u8(Cursor *cursor)
{
    return (uint8_t)read_unsigned(cursor, 1);
}

uint16_t cursor_u16(Cursor *cursor)
{
    return (uint16_t)read_unsigned(cursor, 2);
}

uint32_t cursor_u32(Cursor *cursor)
{
    return (uint32_t)read_unsigned(cursor, 4);
}

uint64_t cursor_u64(Cursor *cursor)
{
    return read_unsigned(cursor, 8);
}

static char *read_text(Cursor *cursor, uint64_t bytes, Arena *arena)
{
    if (!cursor_require(cursor, bytes))
        return NULL;
    AUTO_FREE char *stored = malloc(bytes + 1);
    if (!stored)
        return as_null(fail_memory(cursor->err));
    if (!cursor_read(cursor, stored, bytes))
        return NULL;
    return text_from_bytes(arena, stored, bytes, cursor->err);
}

char *cursor_text(Cursor *cursor, uint64_t bytes, Arena *arena)
{
    char *text = read_text(cursor, bytes, arena);
    cursor->failed = !text;
    return text;
}

void cursor_mark_failed(Cursor *cursor, ErrorKind kind, const char *format, ...)
{
    if (cursor->failed)
        return;
    va_list arguments;
    va_start(arguments, format);
    error_set_from(cursor->err, kind, format, arguments);
    va_end(arguments);
    error_prefix_file(cursor->err, "%s", cursor->span.source->path);
    cursor->failed = true;
}
