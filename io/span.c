#include "io/span.h"

#include <stdlib.h>

#include "base/arith.h"

bool span_read(Span span, uint64_t offset, void *out, size_t bytes, Error *err)
{
    if (size_add(offset, bytes) > span.bytes)
        return fail_file(err, ERROR_DAMAGED, "%s: a read up to byte %" PRIu64 " of a part that has %" PRIu64,
                         span.source->path, size_add(offset, bytes), span.bytes);
    return source_read(span.source, span.offset + offset, out, bytes, err);
}

void span_announce(Span span, uint64_t offset, uint64_t bytes, bool may_go_on)
{
    const uint64_t start = size_add(span.offset, offset);
    const uint64_t end =
        min_u64(size_add(span.offset, min_u64(size_add(offset, bytes), span.bytes)), span.source->size);
    if (span.source->announce && start < end)
        span.source->announce(span.source, start, end - start, may_go_on);
}

/* The horizon moves in large steps, since each may become a request. */
static void announce_ahead(Span span, uint64_t offset, uint64_t end)
{
    const uint64_t step = scheduler_window(span.source->open_state->runtime->cache) / 2;
    const uint64_t horizon = min_u64(offset - offset % step + 2 * step, end);
    span_announce(span, offset, horizon - min_u64(horizon, offset), false);
}

bool span_read_forwards(Span span, uint64_t offset, void *out, size_t bytes, uint64_t end, Error *err)
{
    announce_ahead(span, offset, end);
    return span_read(span, offset, out, bytes, err);
}

bool source_read_forwards(const Source *source, uint64_t offset, void *out, size_t bytes, Error *err)
{
    announce_ahead((Span){.source = source, .bytes = source->size}, offset, source->size);
    return source_read(source, offset, out, bytes, err);
}

int span_compare(const Span *a, const Span *b)
{
    if (a->source != b->source)
        return (uintptr_t)a->source < (uintptr_t)b->source ? -1 : 1;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    if (a->bytes != b->bytes)
        return a->bytes < b->bytes ? -1 : 1;
    return 0;
}

static int compare_spans(const void *a, const void *b)
{
    return span_compare(&((const NamedSpan *)a)->span, &((const NamedSpan *)b)->span);
}

bool spans_check(NamedSpan *spans, size_t count, Error *err)
{
    if (count)
        qsort(spans, count, sizeof *spans, compare_spans);
    const NamedSpan *previous = NULL;
    for (const NamedSpan *item = spans; item != spans + count; item++) {
        const Span span = item->span;
        if (size_add(span.offset, span.bytes) > span.source->size)
            return fail_file(err, ERROR_DAMAGED,
                             "%s: tensor %s ends at byte %" PRIu64 " but the file has %" PRIu64
                             "; it is truncated or damaged",
                             span.source->path, item->name, size_add(span.offset, span.bytes), span.source->size);
        if (!span.bytes)
            continue;
        if (previous && previous->span.source == span.source &&
            previous->span.offset + previous->span.bytes > span.offset)
            return fail_file(err, ERROR_DAMAGED,
                             "%s: tensors %s and %s overlap: one ends at byte %" PRIu64
                             " and the other begins at %" PRIu64,
                             span.source->path, previous->name, item->name,
                             previous->span.offset + previous->span.bytes, span.offset);
        previous = item;
    }
    return true;
}
