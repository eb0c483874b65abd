#include "io/change_detector.h"

#include <string.h>
#include <xxhash.h>

#include "base/arith.h"
#include "base/scope.h"

/* In a sample it is the spacing that decides what is noticed, and long ranges would only slow a scan. */
enum { FIRST_RANGES = 8, SAMPLED_BYTES = 4096 };

/* A fork can come between any two stores, so the old array is freed last. */
static bool grow(ChangeDetector *detector)
{
    const size_t capacity = max_u64(2 * detector->capacity, FIRST_RANGES);
    struct SummedRange *old = detector->ranges;
    struct SummedRange *ranges = calloc(capacity, sizeof *ranges);
    if (!ranges)
        return false;
    if (old)
        memcpy(ranges, old, detector->count * sizeof *ranges);
    __atomic_store_n(&detector->ranges, ranges, __ATOMIC_RELEASE);
    __atomic_store_n(&detector->capacity, capacity, __ATOMIC_RELEASE);
    free(old);
    return true;
}

static void drop_every_other(ChangeDetector *detector)
{
    size_t kept = FIRST_RANGES;
    for (size_t i = FIRST_RANGES; i < detector->count; i += 2)
        detector->ranges[kept++] = detector->ranges[i];
    detector->count = kept;
    detector->thinning++;
}

void change_detector_note(ChangeDetector *detector, uint64_t offset, const void *bytes, size_t size)
{
    const uint64_t earlier_reads = detector->reads++;
    if (earlier_reads % ((uint64_t)1 << detector->thinning))
        return;
    if (detector->count == MOST_SUMMED_RANGES)
        drop_every_other(detector);
    if (detector->count == detector->capacity && !grow(detector))
        return;
    size = min_u64(size, detector->thinning ? SAMPLED_BYTES : LONGEST_SUMMED_BYTES);
    detector->ranges[detector->count] =
        (struct SummedRange){.offset = offset, .sum = XXH3_64bits(bytes, size), .bytes = size};
    __atomic_store_n(&detector->count, detector->count + 1, __ATOMIC_RELEASE);
}

bool change_detector_compare(const ChangeDetector *detector, ReadRange *read, void *file, bool *is_same, Error *err)
{
    AUTO_FREE void *buffer = malloc(LONGEST_SUMMED_BYTES);
    *is_same = true;
    if (!buffer)
        return fail_memory(err);
    for (size_t i = 0; *is_same && i < detector->count; i++) {
        const struct SummedRange *range = &detector->ranges[i];
        if (!read(file, range->offset, buffer, range->bytes, err))
            return false;
        *is_same = XXH3_64bits(buffer, range->bytes) == range->sum;
    }
    return true;
}

void change_detector_free(ChangeDetector *detector)
{
    free(detector->ranges);
}
