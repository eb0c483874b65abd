/* The ways in which an adapter's config picks modules by their paths. A config may have a pattern for every module, so
 * a set of them is searched without trying each. */
#pragma once

#include "base/list.h"

typedef enum {
    PATTERN_NAME,   /* the last components of a path, letter for letter */
    PATTERN_ENDING, /* a regular expression of Python's for the last components */
    PATTERN_WHOLE,  /* a regular expression of Python's for the whole path */
} PatternKind;

/* All zeros is an empty set. */
typedef struct {
    List patterns;
    size_t compiled; /* how many of them are more than plain text */
} PatternSet;

/* Fails with ERROR_UNSUPPORTED for what python_regex_compile() refuses. `value` is not NULL. */
bool pattern_set_add(PatternSet *set, const char *text, PatternKind kind, const void *value, Arena *arena, Error *err);
/* Call this after the last addition. */
void pattern_set_finish(PatternSet *set);
/* The value of the first pattern added that matches, or NULL. */
const void *pattern_set_find(const PatternSet *set, const char *path);
/* Whether a PATTERN_NAME of the set matches the path or a module above it. */
bool pattern_set_has_part_of(const PatternSet *set, const char *path);
