/* Text from a model.
 *
 * A name can be any bytes, yet inside qfs it is a C string of valid UTF-8, which jansson accepts too. What such a
 * string cannot hold is written as TEXT_MARK, 'u' and four hex digits: 0000 is NUL, dc80 to dcff are the bytes of
 * invalid UTF-8 (as in Python), other surrogates are themselves, and fdd0 is the mark. Ordinary text is unchanged. */
#pragma once

#include "base/arena.h"

#define TEXT_MARK "\xef\xb7\x90" /* U+FDD0, a noncharacter */
enum { TEXT_MARK_BYTES = 3, TEXT_MARK_CODE = 0xfdd0, TEXT_ESCAPE_BYTES = TEXT_MARK_BYTES + 5 };

char *text_from_bytes(Arena *arena, const void *bytes, size_t size, Error *err);

/* One character, or one stray byte, of the bytes that a text stands for. */
typedef struct {
    unsigned char bytes[4];
    unsigned size;
    bool is_valid;   /* as UTF-8 */
    bool is_control; /* a terminal could act on it */
} Character;

/* Takes the next character off a text that is not at its end. Raw invalid UTF-8 is accepted too. */
Character text_next(const char **text);
/* The bytes that a text stands for, and a final NUL that `size` does not count. May return the text itself. */
const char *text_to_bytes(Arena *arena, const char *text, size_t *size, Error *err);
/* Whether the bytes that the text stands for are valid UTF-8. */
bool text_is_valid(const char *text);
/* Copies the text for a terminal or a log, with \xNN for control and invalid bytes, cut to fit. Returns `out`. */
char *text_printable(const char *text, char *out, size_t capacity);
/* For strict JSON, which cannot hold invalid UTF-8: the text itself if it is valid, or else its printable form. NULL
 * fails and leaves `err` alone. */
const char *text_made_valid(Arena *arena, const char *text, Error *err);

bool text_starts_with(const char *text, const char *prefix);
bool text_ends_with(const char *text, const char *suffix);
/* What follows the last separator, or the whole text if it has none: a file's name, or the leaf of a module's. */
const char *text_after_last(const char *text, char separator);
/* The text less `suffix`, which it must end with. */
char *text_without_suffix(Arena *arena, const char *text, const char *suffix, Error *err);
/* "folder/name", or the name alone in the folder ".". */
char *text_join_path(Arena *arena, const char *folder, const char *name, Error *err);
/* The folder that the path names its last part in, or ".". It stays as it was given, wherever its symlinks lead. */
char *text_parent_path(Arena *arena, const char *path, Error *err);
/* Orders "layer.2" before "layer.10". Zero only for equal texts. */
int text_compare_natural(const char *a, const char *b);
