/* Copies a strided block of a span into strips, reading the span forwards. */
#pragma once

#include "io/span.h"

enum { GATHER_AXES = 10, LONGEST_UNIT_BYTES = 64 << 10 };

typedef struct {
    uint64_t length;
    uint64_t in_stride;  /* the bytes from one step to the next in the span */
    uint64_t out_stride; /* the bytes from one step to the next in a strip */
} GatherAxis;

/* A block of units that begins at `offset` in the span. Each strip gets `strip_steps` steps of the first axis. */
typedef struct {
    Span span;
    uint64_t offset, unit_bytes;
    unsigned rank;
    GatherAxis axes[GATHER_AXES];
    uint64_t strip_steps;
    uint8_t *const *strips;
} Gather;

/* Tells whether it pays to read through gaps. A block then costs as much as all that lies between its pieces. */
bool gather_reads_gaps_too(const Source *source);
/* Gives the size of the staging buffer that gather_run() needs. */
uint64_t gather_stage_bytes(const Source *source);
/* Pins gather_stage_bytes() of the cache, and takes more threads and memory if the cache can spare them. */
bool gather_run(const Gather *gather, Error *err);
