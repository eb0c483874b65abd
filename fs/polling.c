#include "fs/polling.h"

#include <poll.h>

#include "base/spin.h"

enum {
    STREAK_TO_BEGIN = 16, /* enough to repay the waking of every parked thread at the end */
    WATCH_NANOSECONDS = 2000000,
    NANOSECONDS_IN_SECOND = 1000000000,
};

/* How long after the answer to a READ the next request counts as prompt, and so how long it is polled for. A reader
 * that needs longer to use the bytes would gain too little to be worth a core. */
static double patience_for(const struct fuse_in_header *request)
{
    const double round_trip_seconds = 100e-6;
    const double slowest_bytes_per_second = 1e9;
    const struct fuse_read_in *read = (const struct fuse_read_in *)(request + 1);
    return round_trip_seconds + read->size / slowest_bytes_per_second;
}

void polling_init(Polling *polling, int connection)
{
    *polling = (Polling){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .connection = connection,
    };
}

static void end_streak(Polling *polling)
{
    if (polling->is_active)
        pthread_cond_broadcast(&polling->changed);
    polling->is_active = false;
    polling->streak = 0;
}

static struct timespec next_watch(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    time.tv_nsec += WATCH_NANOSECONDS;
    time.tv_sec += time.tv_nsec / NANOSECONDS_IN_SECOND;
    time.tv_nsec %= NANOSECONDS_IN_SECOND;
    return time;
}

/* Returns when polling has ended, or when this thread must stand in for one that is held up by a request. */
static void keep_watch(Polling *polling)
{
    polling->has_watcher = true;
    while (polling->is_active) {
        const uint64_t taken_before = polling->taken_requests;
        const struct timespec deadline = next_watch();
        pthread_cond_clockwait(&polling->changed, &polling->lock, CLOCK_MONOTONIC, &deadline);
        if (polling->taken_requests != taken_before)
            continue;
        if (polling->listeners == 0)
            break;
        end_streak(polling);
    }
    polling->has_watcher = false;
    /* Another parked thread takes over the watch. */
    pthread_cond_signal(&polling->changed);
}

static void park(Polling *polling)
{
    while (polling->is_active && polling->has_watcher)
        pthread_cond_wait(&polling->changed, &polling->lock);
    if (polling->is_active)
        keep_watch(polling);
}

static bool has_request(const void *context)
{
    const Polling *polling = context;
    return poll(&(struct pollfd){.fd = polling->connection, .events = POLLIN}, 1, 0) != 0;
}

void polling_before_read(Polling *polling)
{
    pthread_mutex_lock(&polling->lock);
    polling->finished_at = clock_seconds();
    if (polling->listeners > 0)
        park(polling);
    polling->listeners++;
    const bool is_active = polling->is_active;
    const double patience_seconds = polling->patience_seconds;
    pthread_mutex_unlock(&polling->lock);

    if (is_active)
        spin_until(has_request, polling, patience_seconds);
}

static void count_read(Polling *polling, const struct fuse_in_header *request, bool has_spare_core)
{
    const bool is_prompt = clock_seconds() < polling->finished_at + polling->patience_seconds;
    polling->patience_seconds = patience_for(request);
    /* Several readers need several repliers. */
    if (request->pid != polling->reader || !has_spare_core)
        end_streak(polling);
    polling->reader = request->pid;

    /* One late request, as at the start of the next file, is not worth waking every thread. */
    if (!is_prompt && polling->streak == 0)
        end_streak(polling);
    polling->streak = is_prompt ? polling->streak + 1 : 0;
    if (polling->streak == STREAK_TO_BEGIN)
        polling->is_active = true;
}

void polling_after_read(Polling *polling, const struct fuse_in_header *request, bool has_spare_core)
{
    pthread_mutex_lock(&polling->lock);
    polling->listeners--;
    if (request)
        polling->taken_requests++;
    if (request && request->opcode == FUSE_READ)
        count_read(polling, request, has_spare_core);
    pthread_mutex_unlock(&polling->lock);
}
