/* Python's regular expressions, rewritten for POSIX's regcomp(). */
#pragma once

#include <regex.h>

#include "base/arena.h"

enum { MAX_REGEX_BYTES = 256 };

typedef struct {
    regex_t posix;
    bool has_alternatives; /* outside any group */
} PythonRegex;

/* The result matches a whole path, or unless `is_whole` also its last components. Fails with ERROR_UNSUPPORTED for what
 * POSIX cannot express, or could take long to compile. */
const PythonRegex *python_regex_compile(const char *text, bool is_whole, Arena *arena, Error *err);
