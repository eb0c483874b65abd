#include "base/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The length of the valid UTF-8 sequence at `s`, or 0. */
static unsigned sequence_length(const unsigned char *s, size_t available)
{
    if (s[0] < 0x80)
        return 1;
    const unsigned length = s[0] < 0xc2 ? 0 : s[0] < 0xe0 ? 2 : s[0] < 0xf0 ? 3 : s[0] < 0xf5 ? 4 : 0;
    if (!length || length > available)
        return 0;
    /* The second byte rules out overlong forms, surrogates and values past U+10FFFF. */
    const unsigned low = s[0] == 0xe0 ? 0xa0 : s[0] == 0xf0 ? 0x90 : 0x80;
    const unsigned high = s[0] == 0xed ? 0x9f : s[0] == 0xf4 ? 0x8f : 0xbf;
    if (s[1] < low || s[1] > high)
        return 0;
    for (unsigned i = 2; i < length; i++) {
        if ((s[i] & 0xc0) != 0x80)
            return 0;
    }
    return length;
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
                sprintf(out + written, TEXT_MARK "u%04x", is_mark ? TEXT_MARK_CODE : bytes[i] ? 0xdc00 + bytes[i] : 0);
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
    Character c = {.size = length ? length : 1, .is_valid = length};
    memcpy(c.bytes, at, c.size);
    c.is_control = c.bytes[0] < 0x20 || c.bytes[0] == 0x7f || (length == 2 && c.bytes[0] == 0xc2 && c.bytes[1] < 0xa0);
    *text += c.size;
    return c;
}

const char *text_to_bytes(Arena *arena, const char *text, size_t *size, Error *err)
{
    *size = strlen(text);
    if (!strstr(text, TEXT_MARK))
        return text;
    char *bytes = arena_array(arena, *size + 1, 1, err);
    for (*size = 0; bytes && *text;) {
        const Character c = text_next(&text);
        memcpy(bytes + *size, c.bytes, c.size);
        *size += c.size;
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
        const Character c = text_next(&text);
        const bool escape = c.is_control || !c.is_valid;
        if (used + (size_t)c.size * (escape ? 4 : 1) >= capacity)
            break;
        for (unsigned i = 0; i < c.size; i++)
            used += (size_t)sprintf(out + used, escape ? "\\x%02x" : "%c", c.bytes[i]);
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
    return arena_printf(arena, err, "%.*s", (int)(slash - path) + is_at_top, path);
}

int text_compare_natural(const char *a, const char *b)
{
    return strverscmp(a, b);
}
