/* Copies a strided block of a span into strips, reading the span forwards. */
#pragma once

#include "io/span.h"

enum { GATHER_AXES = 10, LONGEST_UNIT_BYTES = 64 << 10 };

typedef struct {
    uint64_t length, from, to; /* strides, in bytes */
} GatherAxis;

/* Strip i gets `strip_steps` steps of the first axis. */
typedef struct {
    Span span;
    uint64_t offset, unit_bytes;
    unsigned rank;
    GatherAxis axes[GATHER_AXES];
    uint64_t strip_steps;
    uint8_t *const *strips;
} Gather;

/* Whether it pays to read past gaps, so that a block costs as much as all that lies between its pieces. */
bool gather_reads_through(const Source *source);
uint64_t gather_stage_bytes(const Source *source);
/* Pins that much, and takes more threads and memory if the cache can spare them. */
bool gather_run(const Gather *gather, Error *err);
