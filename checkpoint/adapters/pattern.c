/* Most patterns end in plain text, their tail. The set is sorted by the tails, read backwards, so each letter from the
 * end of a path narrows it by a binary search. Only a pattern whose tail fits is tried. */
#include "checkpoint/adapters/pattern.h"

#include <ctype.h>
#include <string.h>

#include "base/python_regex.h"

enum { MAX_COMPILED = 16384 };
/* A tail has this for the dot that matches any letter. It is no byte of valid UTF-8. */
enum { WILDCARD = 0xff };

typedef struct {
    const unsigned char *tail;
    size_t tail_length;
    bool is_whole;            /* the tail must be the whole path */
    const PythonRegex *regex; /* NULL if the tail is all of the pattern */
    size_t order;
    const void *value;
} Pattern;

/* Finds the plain text after the expression's last operator, and tells whether it has none. `tail` has room. */
static bool read_tail(const char *text, unsigned char *tail, size_t *length)
{
    bool is_plain = true;
    *length = 0;
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        if (*at == '$' && !at[1])
            break;
        if (*at == '\\' && ispunct(at[1])) {
            at++;
            tail[(*length)++] = *at;
        } else if (strchr("^$\\[]()*+?{}|", *at)) {
            if (*at == '\\' && at[1])
                at++;
            is_plain = false;
            *length = 0;
        } else {
            tail[(*length)++] = *at == '.' ? WILDCARD : *at;
        }
    }
    return is_plain;
}

static bool read_regex(PatternSet *set, Pattern *pattern, const char *text, Arena *arena, Error *err)
{
    if (strlen(text) > MAX_REGEX_BYTES)
        return fail_as(err, ERROR_UNSUPPORTED, "qfs cannot match a pattern of more than %d bytes", MAX_REGEX_BYTES);
    unsigned char *tail = arena_array(arena, strlen(text) + 1, 1, err);
    if (!tail)
        return false;
    pattern->tail = tail;
    const bool is_anchored = text[0] == '^';
    if (read_tail(is_anchored ? text + 1 : text, tail, &pattern->tail_length)) {
        pattern->is_whole |= is_anchored;
        return true;
    }
    set->compiled++;
    if (set->compiled > MAX_COMPILED)
        return fail_as(err, ERROR_UNSUPPORTED, "qfs cannot match more than %d regular expressions", MAX_COMPILED);
    pattern->regex = python_regex_compile(text, pattern->is_whole ? REGEX_WHOLE : REGEX_ENDING, arena, err);
    if (pattern->regex && python_regex_has_alternatives(pattern->regex))
        pattern->tail_length = 0;
    return pattern->regex;
}

bool pattern_set_add(PatternSet *set, const char *text, PatternKind kind, const void *value, Arena *arena, Error *err)
{
    Pattern pattern = {
        .tail = (const unsigned char *)text,
        .tail_length = strlen(text),
        .is_whole = kind == PATTERN_WHOLE,
        .order = set->patterns.count,
        .value = value,
    };
    if (kind != PATTERN_NAME && !read_regex(set, &pattern, text, arena, err))
        return false;
    return list_push(&set->patterns, arena, arena_copy(arena, &pattern, sizeof pattern, err), err);
}

/* Gives the letter at `depth` from the end of the tail. A tail that has ended gives 0, and so sorts first. */
static int letter_of(const Pattern *pattern, size_t depth)
{
    return depth < pattern->tail_length ? pattern->tail[pattern->tail_length - 1 - depth] : 0;
}

static int compare_tails(const void *a, const void *b)
{
    size_t depth = 0;
    while (letter_of(a, depth) && letter_of(a, depth) == letter_of(b, depth))
        depth++;
    return letter_of(a, depth) - letter_of(b, depth);
}

void pattern_set_finish(PatternSet *set)
{
    list_sort(&set->patterns, compare_tails);
}

static size_t count_before(const List *patterns, size_t depth, int letter)
{
    size_t low = 0;
    size_t high = patterns->count;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (letter_of(patterns->items[middle], depth) < letter)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Narrows patterns whose tails are alike up to `depth` to those that have this letter there. */
static List narrow(const List *patterns, size_t depth, int letter)
{
    const size_t first = count_before(patterns, depth, letter);
    const size_t end = count_before(patterns, depth, letter + 1);
    return (List){.items = patterns->items + first, .count = end - first};
}

typedef struct {
    const char *path;
    size_t length; /* a regular expression sees the path up to its NUL */
    const Pattern *first;
} Search;

/* The pattern's tail is known to fit. */
static bool matches(const Search *search, const Pattern *pattern)
{
    if (pattern->regex)
        return python_regex_find(pattern->regex, search->path);
    const size_t start = search->length - pattern->tail_length;
    return !start || (!pattern->is_whole && search->path[start - 1] == '.');
}

/* It recurses once for each wildcard of a tail, so MAX_REGEX_BYTES bounds the depth. */
static void search_from(Search *search, List patterns, size_t depth) // NOLINT(misc-no-recursion)
{
    for (; patterns.count; depth++) {
        const List ended = narrow(&patterns, depth, 0);
        list_each (const Pattern, pattern, &ended) {
            if ((!search->first || pattern->order < search->first->order) && matches(search, pattern))
                search->first = pattern;
        }
        if (depth == search->length)
            return;
        search_from(search, narrow(&patterns, depth, WILDCARD), depth + 1);
        patterns = narrow(&patterns, depth, (unsigned char)search->path[search->length - 1 - depth]);
    }
}

static const void *find(const PatternSet *set, const char *path, size_t length)
{
    Search search = {.path = path, .length = length};
    search_from(&search, set->patterns, 0);
    return search.first ? search.first->value : NULL;
}

const void *pattern_set_find(const PatternSet *set, const char *path)
{
    return find(set, path, strlen(path));
}

bool pattern_set_has_part_of(const PatternSet *set, const char *path)
{
    for (const char *dot = strchr(path, '.'); dot; dot = strchr(dot + 1, '.')) {
        if (find(set, path, (size_t)(dot - path)))
            return true;
    }
    return pattern_set_find(set, path);
}
