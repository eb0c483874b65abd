/* Tracks how much of the cache readers have filled ahead of themselves, so that each can take a fair part of the rest.
 * There is no lock, since a race only makes the figure a little wrong. */
#pragma once

#include <stdint.h>

enum { MAX_PREFETCHED_RUNS = 64 };

/* A run of an item's blobs that a reader has yet to reach the end of. */
typedef struct {
    _Atomic uint64_t item, first, end, bytes;
    _Atomic uint64_t touched_at; /* in milliseconds; 0 once it is over */
} PrefetchedRun;

/* A zeroed struct has no runs. */
typedef struct {
    PrefetchedRun runs[MAX_PREFETCHED_RUNS];
} Prefetched;

void prefetched_add(Prefetched *prefetched, uint64_t item, uint64_t first, uint64_t end, uint64_t bytes);
/* A reader calls this for each blob that it reads. Reading a run's last blob ends the run. */
void prefetched_touch(Prefetched *prefetched, uint64_t item, uint64_t index);
uint64_t prefetched_bytes(const Prefetched *prefetched);
