/* Short names for the candidates of a diff or a score. */
#pragma once

#include "base/arena.h"

/* Gives the last name in `sources[index]`, with as many of its folders as tell it from the others. A source that is
 * given again gets a number, as in "m.gguf (2)". */
const char *label_of(const char *const *sources, size_t count, size_t index, Arena *arena, Error *err);
