#include "io/witness.h"

#include <string.h>
#include <xxhash.h>

#include "base/arith.h"
#include "base/scope.h"

/* In a sample it is the spacing that decides what is noticed, and long ranges would only slow a scan. */
enum { FIRST_RANGES = 8, SAMPLED_BYTES = 4096 };

/* A fork can come between any two stores, so the old array goes last. */
static bool grow(Witness *witness)
{
    const size_t capacity = max_u64(2 * witness->capacity, FIRST_RANGES);
    struct WitnessRange *old = witness->ranges, *ranges = calloc(capacity, sizeof *ranges);
    if (!ranges)
        return false;
    if (old)
        memcpy(ranges, old, witness->count * sizeof *ranges);
    __atomic_store_n(&witness->ranges, ranges, __ATOMIC_RELEASE);
    __atomic_store_n(&witness->capacity, capacity, __ATOMIC_RELEASE);
    free(old);
    return true;
}

static void drop_every_other(Witness *witness)
{
    size_t kept = FIRST_RANGES;
    for (size_t i = FIRST_RANGES; i < witness->count; i += 2)
        witness->ranges[kept++] = witness->ranges[i];
    witness->count = kept;
    witness->thinning++;
}

void witness_note(Witness *witness, uint64_t offset, const void *bytes, size_t size)
{
    if (witness->reads++ % ((uint64_t)1 << witness->thinning))
        return;
    if (witness->count == WITNESS_RANGES)
        drop_every_other(witness);
    if (witness->count == witness->capacity && !grow(witness))
        return;
    size = min_u64(size, witness->thinning ? SAMPLED_BYTES : WITNESS_RANGE_BYTES);
    witness->ranges[witness->count] = (struct WitnessRange){offset, XXH3_64bits(bytes, size), size};
    __atomic_store_n(&witness->count, witness->count + 1, __ATOMIC_RELEASE);
}

bool witness_compare(const Witness *witness, WitnessRead *read, void *file, bool *is_same, Error *err)
{
    AUTO_FREE void *buffer = malloc(WITNESS_RANGE_BYTES);
    *is_same = true;
    for (size_t i = 0; buffer && *is_same && i < witness->count; i++) {
        const struct WitnessRange *range = &witness->ranges[i];
        if (!read(file, range->offset, buffer, range->bytes, err))
            return false;
        *is_same = XXH3_64bits(buffer, range->bytes) == range->sum;
    }
    return buffer || fail_memory(err);
}

void witness_free(Witness *witness)
{
    free(witness->ranges);
}
