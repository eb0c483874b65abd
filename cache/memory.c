#include "cache/memory.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "base/arith.h"
#include "cache/cache.h"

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
    return round_up(bytes, (uint64_t)1 << (61 - __builtin_clzll(bytes)));
}

void *memory_allocate(size_t bytes)
{
    if (bytes < SMALLEST_MAPPING)
        return aligned_alloc(BLOB_SLACK, bytes + BLOB_SLACK);
    void *data = mmap(NULL, size_add(bytes, BLOB_SLACK), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED)
        return NULL;
    /* Cheaper than a fault for each page, which is what happens if the kernel declines. */
    madvise(data, bytes, MADV_POPULATE_WRITE);
    return data;
}

void memory_free(void *data, size_t bytes)
{
    if (bytes < SMALLEST_MAPPING)
        free(data);
    else if (data)
        munmap(data, bytes + BLOB_SLACK);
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
