#include "tensor/store.h"

#include <string.h>

#include "base/text.h"

bool store_add(Store *store, Array *array, Arena *arena, Error *err)
{
    const Array *twin = names_get(&store->by_name, array->name);
    if (twin)
        return array_fail(array, err, "it is a duplicate: %s has one of that name", twin->span.source->path);
    if (store->arrays.count == LIMIT_TENSORS)
        return fail_file(err, ERROR_LIMIT, "%s: the model is past the limit of %" PRIu64 " tensors",
                         array->span.source->path, LIMIT_TENSORS);
    return list_push(&store->arrays, arena, array, err) && names_put(&store->by_name, arena, array->name, array, err);
}

Array *store_find(const Store *store, const char *prefix, const char *suffix)
{
    return names_get_joined(&store->by_name, prefix, suffix);
}

Array *store_take_optional(Store *store, const char *prefix, const char *suffix)
{
    Array *array = store_find(store, prefix, suffix);
    if (array)
        array->is_taken = true;
    return array;
}

Array *store_take(Store *store, const char *prefix, const char *suffix, TypeSet types, const Shape *shape, Error *err)
{
    Array *array = store_take_optional(store, prefix, suffix);
    if (!array)
        return fail_null(err, "tensor %s%s is missing", prefix, suffix);
    return array_expect(array, types, shape, err) ? array : NULL;
}

static int compare_arrays(const void *a, const void *b)
{
    return strcmp(((const Array *)a)->name, ((const Array *)b)->name);
}

bool store_sort(const Store *store, List *sorted, Arena *arena, Error *err)
{
    list_each (const Array, array, &store->arrays) {
        if (!list_push(sorted, arena, array, err))
            return false;
    }
    list_sort(sorted, compare_arrays);
    return true;
}

List store_arrays_under(const List *sorted, const char *prefix)
{
    size_t low = 0;
    size_t high = sorted->count;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (strcmp(((const Array *)sorted->items[middle])->name, prefix) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    while (high < sorted->count && text_starts_with(((const Array *)sorted->items[high])->name, prefix))
        high++;
    return (List){.items = high > low ? sorted->items + low : NULL, .count = high - low};
}
