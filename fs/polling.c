#include "fs/polling.h"

#include <math.h>
#include <poll.h>

#include "base/spin.h"

enum { WATCH_NANOSECONDS = 2000000, NANOSECONDS_IN_SECOND = 1000000000 };

/* Polling begins once the reader is this far ahead of the slowest pace, which repays the waking of every parked thread
 * at the end. It ends when the lead is used up. */
static const double lead_to_begin_seconds = 4e-3;
static const double longest_lead_seconds = 8e-3;
/* One long wait, as for the strips of a view, takes no more than this from the lead. */
static const double longest_loss_seconds = 2e-3;

/* Gives the time that a READ takes at the slowest pace that is worth a core. A slower reader would gain little from
 * polling, and a slower source needs several repliers. */
static double slowest_seconds_for(const struct fuse_in_header *request)
{
    const double round_trip_seconds = 100e-6;
    const double bytes_per_second = 1e9;
    const struct fuse_read_in *read = (const struct fuse_read_in *)(request + 1);
    return round_trip_seconds + read->size / bytes_per_second;
}

void polling_init(Polling *polling, int connection)
{
    *polling = (Polling){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .connection = connection,
    };
}

static void end_polling(Polling *polling)
{
    if (polling->is_active)
        pthread_cond_broadcast(&polling->changed);
    polling->is_active = false;
    polling->lead_seconds = 0;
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
        end_polling(polling);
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
    if (polling->listeners > 0)
        park(polling);
    polling->listeners++;
    const bool is_active = polling->is_active;
    const double allowed_seconds = polling->allowed_seconds;
    pthread_mutex_unlock(&polling->lock);

    if (is_active)
        spin_until(has_request, polling, allowed_seconds);
}

static void count_read(Polling *polling, const struct fuse_in_header *request, bool has_spare_core)
{
    const double now = clock_seconds();
    const double gain = fmax(polling->allowed_seconds - (now - polling->read_at), -longest_loss_seconds);
    polling->lead_seconds = fmin(polling->lead_seconds + gain, longest_lead_seconds);
    polling->read_at = now;
    polling->allowed_seconds = slowest_seconds_for(request);

    /* Several readers need several repliers. All those in another PID namespace have the id 0. */
    const bool is_same_reader = request->pid != 0 && request->pid == polling->reader;
    polling->reader = request->pid;
    if (!is_same_reader || !has_spare_core || polling->lead_seconds <= 0)
        end_polling(polling);
    else if (polling->lead_seconds >= lead_to_begin_seconds)
        polling->is_active = true;
}

void polling_after_read(Polling *polling, const struct fuse_in_header *request, bool has_spare_core)
{
    pthread_mutex_lock(&polling->lock);
    polling->listeners--;
    if (request) {
        polling->taken_requests++;
        if (request->opcode == FUSE_READ)
            count_read(polling, request, has_spare_core);
    }
    pthread_mutex_unlock(&polling->lock);
}
