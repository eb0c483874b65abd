/* Suggests the nearest names to one that was not found. */
#pragma once

#include <stddef.h>

#include "base/error.h"

enum { NEAREST_COUNT = 3 };

/* Start with `Nearest nearest = {.wanted = name};`, and then offer each candidate. */
typedef struct {
    const char *wanted;
    bool compares_endings; /* so that whatever a name has before the text costs nothing */
    struct {
        const char *name;
        size_t distance;
    } best[NEAREST_COUNT + 1];
} Nearest;

/* The name is not copied. */
void nearest_offer(Nearest *nearest, const char *name);
/* Appends "; the nearest are a, b, c" to the error, if any was offered. Returns false. */
bool nearest_suggest(const Nearest *nearest, Error *err);
