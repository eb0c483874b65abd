/* A range of a source. */
#pragma once

#include "io/source.h"

typedef struct {
    const Source *source;
    uint64_t offset, bytes;
} Span;

/* `offset` counts from the start of the span, and the range must lie inside it. */
bool span_read(Span span, uint64_t offset, void *out, size_t bytes, Error *err);
/* Says that a range is about to be read, as scheduler_announce() does. What lies outside the span is left out. */
void span_announce(Span span, uint64_t offset, uint64_t bytes, bool may_go_on);
/* Works like span_read(), for a reader that will go on through the span up to `end`. */
bool span_read_forwards(Span span, uint64_t offset, void *out, size_t bytes, uint64_t end, Error *err);
/* Works like source_read(), for a reader that will go on to the end of the source. */
bool source_read_forwards(const Source *source, uint64_t offset, void *out, size_t bytes, Error *err);
/* Gives the offset in the file at which the span's bytes begin, also for a view. */
static inline uint64_t span_file_offset(Span span)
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
