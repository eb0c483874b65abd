/* A hash table from names to pointers, in an arena. A zeroed NameTable is empty. */
#pragma once

#include "base/arena.h"

typedef struct {
    struct NameSlot *slots;
    size_t count, capacity;
} NameTable;

void *names_get(const NameTable *table, const char *name);
/* Looks up `prefix` followed by `suffix`. */
void *names_get_joined(const NameTable *table, const char *prefix, const char *suffix);
/* Adds or replaces. The name is not copied. */
bool names_put(NameTable *table, Arena *arena, const char *name, const void *value, Error *err);
