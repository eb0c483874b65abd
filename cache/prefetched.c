#include "cache/prefetched.h"

#include "base/clock.h"

enum { ABANDONED_MILLISECONDS = 3000 };

/* Returns the time in milliseconds, offset so that subtracting ABANDONED_MILLISECONDS cannot wrap around. */
static uint64_t now(void)
{
    return (uint64_t)(clock_seconds() * 1000) + ABANDONED_MILLISECONDS;
}

void prefetched_add(Prefetched *prefetched, uint64_t item, uint64_t first, uint64_t end, uint64_t bytes)
{
    PrefetchedRun *stalest = prefetched->runs;
    for (PrefetchedRun *run = prefetched->runs; run < prefetched->runs + MAX_PREFETCHED_RUNS; run++) {
        if (run->touched_at < stalest->touched_at)
            stalest = run;
    }
    stalest->touched_at = now();
    stalest->item = item;
    stalest->first = first;
    stalest->end = end;
    stalest->bytes = bytes;
}

void prefetched_touch(Prefetched *prefetched, uint64_t item, uint64_t index)
{
    for (PrefetchedRun *run = prefetched->runs; run < prefetched->runs + MAX_PREFETCHED_RUNS; run++) {
        if (run->item == item && run->touched_at && index >= run->first && index < run->end)
            run->touched_at = index + 1 == run->end ? 0 : now();
    }
}

uint64_t prefetched_bytes(const Prefetched *prefetched)
{
    const uint64_t horizon = now() - ABANDONED_MILLISECONDS;
    uint64_t bytes = 0;
    for (const PrefetchedRun *run = prefetched->runs; run < prefetched->runs + MAX_PREFETCHED_RUNS; run++) {
        if (run->touched_at > horizon)
            bytes += run->bytes;
    }
    return bytes;
}
