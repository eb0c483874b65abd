#include "cache/memory.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/arith.h"

#ifdef WITH_ASAN
#include <sanitizer/asan_interface.h>
#define SMALLEST_MAPPING SIZE_MAX
#else
/* A mapping goes back to the system when freed, where the heap would stay resident beyond the budget. */
#define SMALLEST_MAPPING (32 * KIB)
#endif

uint64_t memory_class(uint64_t size)
{
    const uint64_t bytes = max_u64(size, 256);
    /* There are four classes from each power of two to the next. */
    const int top_bit = 63 - __builtin_clzll(bytes);
    return round_up(bytes, (uint64_t)1 << (top_bit - 2));
}

uint64_t memory_footprint(uint64_t bytes)
{
    if (bytes < SMALLEST_MAPPING)
        return bytes + BLOB_SLACK;
    return round_up(size_add(bytes, BLOB_SLACK), (uint64_t)getpagesize());
}

void *memory_allocate(size_t bytes)
{
    if (bytes < SMALLEST_MAPPING)
        return aligned_alloc(BLOB_SLACK, memory_footprint(bytes));
    /* MAP_POPULATE is cheaper than a fault for each page, but a huge mapping must get MADV_HUGEPAGE first. */
    const bool is_huge = bytes >= 4 * MIB;
    void *data = mmap(NULL, memory_footprint(bytes), PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | (is_huge ? 0 : MAP_POPULATE), -1, 0);
    if (data == MAP_FAILED)
        return NULL;
    if (is_huge) {
        madvise(data, memory_footprint(bytes), MADV_HUGEPAGE);
        madvise(data, memory_footprint(bytes), MADV_POPULATE_WRITE);
    }
    return data;
}

void memory_free(void *data, size_t bytes)
{
    if (bytes < SMALLEST_MAPPING)
        free(data);
    else if (data)
        munmap(data, memory_footprint(bytes));
}

void memory_limit_to(void *data, size_t bytes, size_t size)
{
#ifdef WITH_ASAN
    ASAN_POISON_MEMORY_REGION(data, bytes + BLOB_SLACK);
    ASAN_UNPOISON_MEMORY_REGION(data, size + BLOB_SLACK);
#else
    (void)data, (void)bytes, (void)size;
#endif
}
