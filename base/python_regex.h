/* Matches Python's regular expressions, as configs use them to pick modules by their paths.
 *
 * It knows classes, \d, \w, escaped punctuation, anchors, groups, alternatives, repeats and lookaheads, all in ASCII.
 * A search never backtracks: it takes python_regex_cost() steps for each byte of the text, whatever the expression. */
#pragma once

#include "base/arena.h"

enum { MAX_REGEX_BYTES = 256 };

typedef enum {
    REGEX_ANYWHERE, /* as re.search() */
    REGEX_ENDING,   /* the whole path, or its last components */
    REGEX_WHOLE,
} RegexScope;

typedef struct PythonRegex PythonRegex;

/* Fails with ERROR_UNSUPPORTED for other syntax, and for an expression that is too long. */
const PythonRegex *python_regex_compile(const char *text, RegexScope scope, Arena *arena, Error *err);
/* Returns whether the expression has a | outside any group. */
bool python_regex_has_alternatives(const PythonRegex *regex);
size_t python_regex_cost(const PythonRegex *regex);
/* Returns where the earliest match starts in the text, or NULL if there is none. */
const char *python_regex_find(const PythonRegex *regex, const char *text);
