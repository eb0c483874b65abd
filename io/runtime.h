/* What all the models of one process share. */
#pragma once

#include <stdatomic.h>

#include "cache/cache.h"
#include "lib/options.h"

typedef struct {
    const Options *options;
    Cache *cache;
    _Atomic uint64_t source_bytes_read, decoded_bytes;
    _Atomic uint64_t source_working_bytes; /* the most that reading any source pins in the cache */
    /* That recent decodes took, source reads included: by the clock, and on a CPU. */
    _Atomic uint64_t microseconds_per_mib, cpu_microseconds_per_mib;
    /* Limits that hold for all files together. Used only while opening. */
    uint64_t json_values, free_inflated_bytes;
    unsigned components; /* opened so far */
} Runtime;

/* Lives as long as the arena. Also lets the process open as many files as it may, since every shard stays open. */
Runtime *runtime_create(const Options *options, Arena *arena, Error *err);
