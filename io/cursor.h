/* Reads binary fields through a span, with buffering. After a failure every read gives zeros, so a parser checks
 * `failed` only before it acts on what it read. The first failure is in `err`. */
#pragma once

#include "io/span.h"

typedef struct {
    Span span;
    Error *err;
    uint64_t position; /* from the start of the span */
    bool failed;
    bool ran_out; /* it failed because the span ended */
    uint8_t *buffer;
    uint64_t buffer_position, buffer_bytes;
} Cursor;

/* A cursor is declared as `AUTO_CURSOR Cursor cursor = {.span = span, .err = err};`. */
void cursor_free(Cursor *cursor);
#define AUTO_CURSOR __attribute__((cleanup(cursor_free)))

/* These three return false if the cursor has failed, now or earlier. */
bool cursor_read(Cursor *cursor, void *out, size_t bytes);
bool cursor_skip(Cursor *cursor, uint64_t bytes);
/* Fails unless that many bytes are left. Call it before allocating a length that the file gives. */
bool cursor_require(Cursor *cursor, uint64_t bytes);

uint8_t cursor_u8(Cursor *cursor);
uint16_t cursor_u16(Cursor *cursor);
uint32_t cursor_u32(Cursor *cursor);
uint64_t cursor_u64(Cursor *cursor);
/* Reads that many bytes, and converts them with text_from_bytes(). */
char *cursor_text(Cursor *cursor, uint64_t bytes, Arena *arena);
/* Fails with the file and the message, unless the cursor has failed already. */
void cursor_mark_failed(Cursor *cursor, ErrorKind kind, const char *format, ...) PRINTF_LIKE(3);
#define cursor_reject(...) (cursor_mark_failed(__VA_ARGS__), false)
