#include "base/list.h"

#include <stdlib.h>
#include <string.h>

bool list_push(List *list, Arena *arena, const void *item, Error *err)
{
    if (!item)
        return false;
    if (list->count == list->capacity) {
        const size_t capacity = list->capacity ? 2 * list->capacity : 8;
        void **items = arena_array(arena, capacity, sizeof *items, err);
        if (!items)
            return false;
        if (list->count)
            memcpy(items, list->items, list->count * sizeof *items);
        list->items = items;
        list->capacity = capacity;
    }
    list->items[list->count++] = (void *)item;
    return true;
}

typedef int CompareItems(const void *a, const void *b);

static int compare_slots(const void *a, const void *b, void *context)
{
    CompareItems *compare = *(CompareItems **)context;
    void *const *slot_a = a;
    void *const *slot_b = b;
    return compare(*slot_a, *slot_b);
}

void list_sort(List *list, int (*compare)(const void *a, const void *b))
{
    if (list->count)
        qsort_r(list->items, list->count, sizeof *list->items, compare_slots, &compare);
}

bool list_extend(List *list, Arena *arena, const List *more, Error *err)
{
    for (size_t i = 0; i < more->count; i++) {
        if (!list_push(list, arena, more->items[i], err))
            return false;
    }
    return true;
}
