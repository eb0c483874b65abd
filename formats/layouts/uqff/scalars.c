#include "formats/layouts/uqff/scalars.h"

enum { MAX_GAP = 256, MAX_READ = 1 << 16 };

static int compare_places(const void *a, const void *b)
{
    return span_compare(&((const Array *)a)->span, &((const Array *)b)->span);
}

/* Widens `run` over the next span, if one read should take both. */
static bool extend(Span *run, Span next)
{
    const uint64_t bytes = next.offset + next.bytes - run->offset;
    if (next.source != run->source || next.offset > run->offset + run->bytes + MAX_GAP || bytes > MAX_READ)
        return false;
    run->bytes = max_u64(run->bytes, bytes);
    return true;
}

bool scalars_read(const List *arrays, NameTable *values, Arena *arena, Error *err)
{
    List tiny = {0};
    list_each (const Array, array, arrays) {
        const bool is_wanted = array->type == TYPE_U8 || array->type == TYPE_U32;
        if (is_wanted && shape_elements(&array->shape) <= LIMIT_RANK && !list_push(&tiny, arena, array, err))
            return false;
    }
    list_sort(&tiny, compare_places);

    const Array *const *sorted = (const Array *const *)tiny.items;
    for (size_t i = 0; i < tiny.count;) {
        Span run = sorted[i]->span;
        size_t end = i + 1;
        while (end < tiny.count && extend(&run, sorted[end]->span))
            end++;
        uint8_t *bytes = arena_array(arena, run.bytes + 1, 1, err);
        if (!bytes || !span_read(run, 0, bytes, run.bytes, err))
            return false;
        for (; i < end; i++) {
            if (!names_put(values, arena, sorted[i]->name, bytes + (sorted[i]->span.offset - run.offset), err))
                return false;
        }
    }
    return true;
}
