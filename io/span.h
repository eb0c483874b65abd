/* A range of a source. */
#pragma once

#include "io/source.h"

typedef struct {
    const Source *source;
    uint64_t offset, bytes;
} Span;

/* `offset` counts from the start of the span, and the range must lie inside it. */
bool span_read(Span span, uint64_t offset, void *out, size_t bytes, Error *err);
/* Where its bytes begin in the file, also for a view. */
static inline uint64_t span_place(Span span)
{
    return span.source->file ? span.source->start_in_file : span.offset;
}

/* Orders spans by file, then by place. */
int span_compare(const Span *a, const Span *b);

typedef struct {
    const char *name;
    Span span;
} NamedSpan;

/* Checks that each tensor's span lies inside its file, and that no two overlap. Reorders the array. */
bool spans_check(NamedSpan *spans, size_t count, Error *err);
