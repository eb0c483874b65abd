/* Linked into a copy of mount.qfs with --wrap, to make allocations and reads fail, and to hold up the read-ahead.
 * $QFS_FAULTS names a file that holds a Faults, which a test may rewrite while the daemon runs. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

#include "base/scope.h"
#include "cache/cache.h"

/* A period of N fails about one call in N, and 0 fails none. */
typedef struct {
    _Atomic uint64_t allocation_period, short_read_period, failed_read_period;
    _Atomic uint64_t failing_allocation; /* counted from 1 */
    _Atomic uint64_t allocations;        /* so far */
    _Atomic uint64_t holds_read_ahead;   /* while this is set, its threads stop before they claim their pages */
    _Atomic uint64_t held_jobs;          /* those that were stopped, and have yet to finish with those pages */
} Faults;

static Faults none;
static Faults *faults = &none;

static bool strikes(uint64_t period)
{
    static _Atomic uint64_t calls;
    if (!period)
        return false;
    /* The count is hashed, so that failures do not fall into step with a loop in the program. */
    const uint64_t call = ++calls;
    const uint64_t hash = (call * 0x9e3779b97f4a7c15U) >> 40;
    return hash % period == 0;
}

static bool allocation_fails(void)
{
    const uint64_t allocation = ++faults->allocations;
    if (allocation != faults->failing_allocation && !strikes(faults->allocation_period))
        return false;
    errno = ENOMEM;
    return true;
}

static _Thread_local bool was_held;

static bool is_read_ahead_thread(void)
{
    char name[16];
    return !pthread_getname_np(pthread_self(), name, sizeof name) && !strcmp(name, "qfs-ahead");
}

// NOLINTBEGIN(bugprone-reserved-identifier)
#define WRAP(Result, name, ...)                                                                                        \
    Result __real_##name(__VA_ARGS__);                                                                                 \
    Result __wrap_##name(__VA_ARGS__);                                                                                 \
    Result __wrap_##name(__VA_ARGS__)

WRAP(void *, malloc, size_t size)
{
    return allocation_fails() ? NULL : __real_malloc(size);
}

WRAP(void *, calloc, size_t count, size_t size)
{
    return allocation_fails() ? NULL : __real_calloc(count, size);
}

WRAP(void *, aligned_alloc, size_t alignment, size_t size)
{
    return allocation_fails() ? NULL : __real_aligned_alloc(alignment, size);
}

WRAP(void *, mmap64, void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
    return allocation_fails() ? MAP_FAILED : __real_mmap64(address, size, protection, flags, fd, offset);
}

WRAP(ssize_t, pread64, int fd, void *out, size_t size, off_t offset)
{
    const bool is_short = strikes(faults->short_read_period);
    if (strikes(faults->failed_read_period) || (is_short && size % 3 == 0)) {
        errno = is_short ? EINTR : EIO;
        return -1;
    }
    return __real_pread64(fd, out, is_short ? size / 3 + 1 : size, offset);
}

WRAP(void, cache_reserve, Cache *cache, uint64_t bytes)
{
    if (faults->holds_read_ahead && is_read_ahead_thread()) {
        was_held = true;
        faults->held_jobs++;
        while (faults->holds_read_ahead)
            usleep(1000);
    }
    __real_cache_reserve(cache, bytes);
}

WRAP(void, cache_unreserve, Cache *cache, uint64_t bytes)
{
    __real_cache_unreserve(cache, bytes);
    if (was_held)
        faults->held_jobs--;
    was_held = false;
}

__attribute__((constructor)) static void read_faults(void)
{
    const char *path = getenv("QFS_FAULTS");
    AUTO_CLOSE const int fd = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    faults = __real_mmap64(NULL, sizeof *faults, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (faults == MAP_FAILED)
        abort();
}
// NOLINTEND(bugprone-reserved-identifier)
