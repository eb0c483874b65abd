#include "base/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Returns the length of the UTF-8 sequence that starts with this byte, or 0 if none can. */
static unsigned length_by_first_byte(unsigned char first)
{
    if (first < 0x80)
        return 1;
    if (first < 0xc2)
        return 0;
    if (first < 0xe0)
        return 2;
    if (first < 0xf0)
        return 3;
    if (first < 0xf5)
        return 4;
    return 0;
}

static bool is_continuation(unsigned char byte)
{
    return (byte & 0xc0) == 0x80;
}

/* The second byte rules out overlong forms, surrogates and values past U+10FFFF. */
static bool is_valid_second_byte(unsigned char first, unsigned char second)
{
    if (!is_continuation(second))
        return false;
    switch (first) {
    case 0xe0:
        return second >= 0xa0;
    case 0xed:
        return second <= 0x9f;
    case 0xf0:
        return second >= 0x90;
    case 0xf4:
        return second <= 0x8f;
    default:
        return true;
    }
}

/* Returns the length of the valid UTF-8 sequence at `bytes`, or 0. */
static unsigned sequence_length(const unsigned char *bytes, size_t available)
{
    const unsigned length = length_by_first_byte(bytes[0]);
    if (length <= 1)
        return length;
    if (length > available || !is_valid_second_byte(bytes[0], bytes[1]))
        return 0;
    for (unsigned i = 2; i < length; i++) {
        if (!is_continuation(bytes[i]))
            return 0;
    }
    return length;
}

static int escape_code(unsigned char byte, bool is_mark)
{
    if (is_mark)
        return TEXT_MARK_CODE;
    return byte ? 0xdc00 + byte : 0;
}

/* Returns the text's length, and writes it if `out` is given. */
static size_t encode(const unsigned char *bytes, size_t size, char *out)
{
    size_t written = 0;
    for (size_t i = 0; i < size;) {
        const unsigned length = sequence_length(bytes + i, size - i);
        const bool is_mark = length == TEXT_MARK_BYTES && !memcmp(bytes + i, TEXT_MARK, TEXT_MARK_BYTES);
        if (length && bytes[i] && !is_mark) {
            if (out)
                memcpy(out + written, bytes + i, length);
            written += length;
        } else {
            if (out)
                sprintf(out + written, TEXT_MARK "u%04x", escape_code(bytes[i], is_mark));
            written += TEXT_ESCAPE_BYTES;
        }
        i += length ? length : 1;
    }
    return written;
}

char *text_from_bytes(Arena *arena, const void *bytes, size_t size, Error *err)
{
    char *text = arena_array(arena, encode(bytes, size, NULL) + 1, 1, err);
    if (text)
        encode(bytes, size, text);
    return text;
}

static Character escaped_character(const char *hex_digits)
{
    char digits[5] = {0};
    memcpy(digits, hex_digits, 4);
    const unsigned long code = strtoul(digits, NULL, 16);
    if (!code)
        return (Character){.size = 1, .is_valid = true, .is_control = true};
    if (code >= 0xdc80 && code <= 0xdcff)
        return (Character){.bytes = {code & 0xff}, .size = 1};
    return (Character){.bytes = {0xe0 | (code >> 12 & 15), 0x80 | (code >> 6 & 63), 0x80 | (code & 63)},
                       .size = 3,
                       .is_valid = code == TEXT_MARK_CODE};
}

Character text_next(const char **text)
{
    const char *at = *text;
    if (at[0] >= ' ' && at[0] <= '~') {
        ++*text;
        return (Character){.bytes = {(unsigned char)at[0]}, .size = 1, .is_valid = true};
    }
    if (at[0] == TEXT_MARK[0] && text_starts_with(at, TEXT_MARK "u") &&
        strnlen(at, TEXT_ESCAPE_BYTES) == TEXT_ESCAPE_BYTES) {
        *text += TEXT_ESCAPE_BYTES;
        return escaped_character(at + TEXT_MARK_BYTES + 1);
    }
    /* The terminator is no continuation byte, so the check stops there. */
    const unsigned length = sequence_length((const unsigned char *)at, 4);
    Character character = {.size = length ? length : 1, .is_valid = length != 0};
    memcpy(character.bytes, at, character.size);
    const bool is_ascii_control = character.bytes[0] < 0x20 || character.bytes[0] == 0x7f;
    const bool is_c1_control = length == 2 && character.bytes[0] == 0xc2 && character.bytes[1] < 0xa0;
    character.is_control = is_ascii_control || is_c1_control;
    *text += character.size;
    return character;
}

const char *text_to_bytes(Arena *arena, const char *text, size_t *size, Error *err)
{
    *size = strlen(text);
    if (!strstr(text, TEXT_MARK))
        return text;
    char *bytes = arena_array(arena, *size + 1, 1, err);
    *size = 0;
    if (!bytes)
        return NULL;
    while (*text) {
        const Character character = text_next(&text);
        memcpy(bytes + *size, character.bytes, character.size);
        *size += character.size;
    }
    return bytes;
}

bool text_is_valid(const char *text)
{
    while (*text) {
        if (!text_next(&text).is_valid)
            return false;
    }
    return true;
}

char *text_printable(const char *text, char *out, size_t capacity)
{
    size_t used = 0;
    while (*text) {
        const Character character = text_next(&text);
        const bool escape = character.is_control || !character.is_valid;
        if (used + (size_t)character.size * (escape ? 4 : 1) >= capacity)
            break;
        for (unsigned i = 0; i < character.size; i++)
            used += (size_t)sprintf(out + used, escape ? "\\x%02x" : "%c", character.bytes[i]);
    }
    out[used] = 0;
    return out;
}

const char *text_made_valid(Arena *arena, const char *text, Error *err)
{
    if (!text || text_is_valid(text))
        return text;
    const size_t capacity = 4 * strlen(text) + 1;
    char *printable = arena_array(arena, capacity, 1, err);
    if (!printable)
        return NULL;
    /* The printable form is bytes, in which a TEXT_MARK has to be escaped again. */
    text_printable(text, printable, capacity);
    return text_from_bytes(arena, printable, strlen(printable), err);
}

bool text_starts_with(const char *text, const char *prefix)
{
    return !strncmp(text, prefix, strlen(prefix));
}

bool text_ends_with(const char *text, const char *suffix)
{
    const size_t length = strlen(text);
    const size_t tail = strlen(suffix);
    return length >= tail && !strcmp(text + length - tail, suffix);
}

const char *text_after_last(const char *text, char separator)
{
    const char *last = strrchr(text, separator);
    return last ? last + 1 : text;
}

char *text_without_suffix(Arena *arena, const char *text, const char *suffix, Error *err)
{
    return arena_printf(arena, err, "%.*s", (int)(strlen(text) - strlen(suffix)), text);
}

char *text_join_path(Arena *arena, const char *folder, const char *name, Error *err)
{
    if (!strcmp(folder, "."))
        return arena_printf(arena, err, "%s", name);
    return arena_printf(arena, err, "%s%s%s", folder, text_ends_with(folder, "/") ? "" : "/", name);
}

char *text_parent_path(Arena *arena, const char *path, Error *err)
{
    const char *slash = strrchr(path, '/');
    if (!slash)
        return arena_printf(arena, err, ".");
    /* The top of a filesystem keeps its slash, as in "/" and "memory://". */
    const bool is_at_top = slash == path || slash[-1] == '/';
    const char *end = is_at_top ? slash + 1 : slash;
    return arena_printf(arena, err, "%.*s", (int)(end - path), path);
}

int text_compare_natural(const char *a, const char *b)
{
    return strverscmp(a, b);
}
