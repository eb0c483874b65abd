/* The keys of PEFT's alpha_pattern: Python's regular expressions, which must match the last components of a path. */
#pragma once

#include "base/arena.h"

typedef struct Pattern Pattern;

/* Fails for what POSIX cannot express, or could take long to compile. */
const Pattern *pattern_compile(const char *text, Arena *arena, Error *err);
bool pattern_matches(const Pattern *pattern, const char *path);
