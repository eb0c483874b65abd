#include "fs/service.h"

#include <unistd.h>

#include "fs/daemon.h"
#include "fs/guard.h"
#include "fs/pusher.h"
#include "program/log.h"

enum { STOP_SECONDS = 2, WATCH_NANOSECONDS = 50000000 };

static sigset_t awaited_signals(void)
{
    static const int numbers[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, INTERRUPT_SIGNAL};
    sigset_t signals;
    sigemptyset(&signals);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        sigaddset(&signals, numbers[i]);
    return signals;
}

void service_hold_signals(void)
{
    const sigset_t signals = awaited_signals();
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    signal(SIGPIPE, SIG_IGN);
}

static void wait_for_stop(Backlog *backlog)
{
    const sigset_t signals = awaited_signals();
    const struct timespec interval = {.tv_nsec = WATCH_NANOSECONDS};
    bool has_interrupted_callers = false;
    for (;;) {
        const int received = sigtimedwait(&signals, NULL, has_interrupted_callers ? &interval : NULL);
        if (received > 0 && received != INTERRUPT_SIGNAL)
            return;
        has_interrupted_callers = backlog_release_callers(backlog);
    }
}

/* The order matters: a push waits for reads to be answered, so the repliers outlive the pushers. */
static void *stop_threads(void *context)
{
    Repliers *repliers = context;
    readahead_stop(repliers->filesystem->readahead);
    repliers_stop(repliers);
    return NULL;
}

/* Exits the process if the threads do not stop in time. The guard then stays, in case a push is still waiting. */
static void stop_or_exit(Repliers *repliers)
{
    pthread_t stopper;
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += STOP_SECONDS;
    const bool has_stopper = pthread_create(&stopper, NULL, stop_threads, repliers) == 0;
    if (has_stopper && pthread_timedjoin_np(stopper, NULL, &deadline) == 0)
        return;
    log_line(LOG_WARNING, "a source has not answered; unmounting without waiting for it");
    backlog_close(&repliers->taken->backlog);
    fuse_session_unmount(repliers->filesystem->session);
    _exit(0);
}

static Readahead *start_readahead(Filesystem *fs, const Arguments *arguments, bool pushes, Arena *arena, Error *err)
{
    if (!pushes)
        return readahead_start(fs->tree->open_state, NULL, NULL, err);
    Pusher *pusher = pusher_create(fs, arguments->options.runtime.threads, arena, err);
    if (!pusher)
        return NULL;
    return readahead_start(fs->tree->open_state, pusher_store, pusher, err);
}

static bool serve_until_stopped(Repliers *repliers, const Arguments *arguments, Error *err)
{
    if (!repliers_start(repliers, err)) {
        stop_threads(repliers);
        return false;
    }
    if (!arguments->stays_in_foreground)
        daemon_detach();
    wait_for_stop(&repliers->taken->backlog);
    stop_or_exit(repliers);
    return true;
}

bool service_run(Filesystem *fs, const Arguments *arguments, Error *err)
{
    Repliers repliers;
    fs->is_direct = arguments->options.direct;
    if (!repliers_connect(&repliers, fs, err))
        return false;
    /* A direct read would not find the pushed pages. */
    const bool pushes = arguments->options.push && !fs->is_direct;
    if (pushes && !guard_start(&repliers, err))
        return false;
    AUTO_ARENA Arena arena = {0};
    bool has_served = false;
    fs->readahead = start_readahead(fs, arguments, pushes, &arena, err);
    if (fs->readahead) {
        has_served = serve_until_stopped(&repliers, arguments, err);
        readahead_free(fs->readahead);
    }
    guard_stop();
    return has_served;
}
