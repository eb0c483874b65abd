/* These functions handle text that comes from a model.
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
/* Returns the bytes that a text stands for, which may be the text itself. `size` does not count their final NUL. */
const char *text_to_bytes(Arena *arena, const char *text, size_t *size, Error *err);
/* Returns whether the bytes that the text stands for are valid UTF-8. */
bool text_is_valid(const char *text);
/* Copies the text for a terminal or a log, with \xNN for control and invalid bytes, cut to fit. Returns `out`. */
char *text_printable(const char *text, char *out, size_t capacity);
/* Returns the text itself if it is valid UTF-8, as strict JSON needs, or else its printable form. A NULL text fails and
 * leaves `err` alone. */
const char *text_made_valid(Arena *arena, const char *text, Error *err);

bool text_starts_with(const char *text, const char *prefix);
bool text_ends_with(const char *text, const char *suffix);
/* Returns what follows the last separator, such as a file's name, or the whole text if it has no separator. */
const char *text_after_last(const char *text, char separator);
/* Returns the text without `suffix`, which it must end with. */
char *text_without_suffix(Arena *arena, const char *text, const char *suffix, Error *err);
/* Returns "folder/name", or the name alone in the folder ".". */
char *text_join_path(Arena *arena, const char *folder, const char *name, Error *err);
/* Returns the path without its last part, or "." if it has only one. Symlinks are not resolved. */
char *text_parent_path(Arena *arena, const char *path, Error *err);
/* Orders "layer.2" before "layer.10". Returns zero only for equal texts. */
int text_compare_natural(const char *a, const char *b);
