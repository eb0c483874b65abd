/* A growing list of pointers, in an arena. A zeroed List is empty. */
#pragma once

#include "base/arena.h"

typedef struct {
    void **items;
    size_t count, capacity;
} List;

/* A NULL item fails and leaves `err` alone, so the call that makes the item can be the argument. */
bool list_push(List *list, Arena *arena, const void *item, Error *err);
bool list_extend(List *list, Arena *arena, const List *more, Error *err);
/* Unlike with qsort(), `compare` gets the items themselves, and not pointers to them. */
void list_sort(List *list, int (*compare)(const void *a, const void *b));

#define list_each(Type, item, list)                                                                                    \
    for (Type * item, *const *item##_at = (Type *const *)(list)->items,                                                \
                             *const *item##_end = item##_at ? item##_at + (list)->count : NULL;                        \
         item##_at != item##_end && (item = *item##_at, true); item##_at++)
