#include "fs/backlog.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"

/* An interrupted caller is released after this long if we cannot see its signals, as from another PID namespace. */
static const double unseen_signal_seconds = 2;

void request_refuse(int connection, const struct fuse_in_header *header, int number)
{
    const struct fuse_out_header answer = {.len = sizeof answer, .error = -number, .unique = header->unique};
    if (answer.unique)
        (void)!write(connection, &answer, sizeof answer);
}

void backlog_init(Backlog *backlog, int connection)
{
    pthread_mutex_init(&backlog->lock, NULL);
    backlog->connection = connection;
    TAILQ_INIT(&backlog->running);
    TAILQ_INIT(&backlog->waiting);
    TAILQ_INIT(&backlog->spare);
}

static bool has_room(const Backlog *backlog, uintptr_t queue)
{
    unsigned running = 0;
    unsigned in_queue = 0;
    const Request *request;
    TAILQ_FOREACH(request, &backlog->running, link)
    {
        running++;
        if (request->queue == queue)
            in_queue++;
    }
    return running < MOST_RUNNING && in_queue < MOST_RUNNING_IN_QUEUE;
}

static Request *take_spare(Backlog *backlog)
{
    Request *request = TAILQ_FIRST(&backlog->spare);
    if (request) {
        TAILQ_REMOVE(&backlog->spare, request, link);
        return request;
    }
    if (backlog->used == BACKLOG_REQUESTS)
        return NULL;
    return &backlog->requests[backlog->used++];
}

static void retire(Backlog *backlog, struct RequestList *list, Request *request)
{
    TAILQ_REMOVE(list, request, link);
    TAILQ_INSERT_HEAD(&backlog->spare, request, link);
}

static Admission admit_locked(Backlog *backlog, const struct fuse_in_header *header, uintptr_t queue,
                              Request **admitted)
{
    if (backlog->is_closed) {
        /* The request is answered here, so the caller must not run it. */
        request_refuse(backlog->connection, header, ENOTCONN);
        return ADMITTED_TO_WAIT;
    }
    if (header->len > sizeof backlog->requests[0].bytes)
        return NOT_ADMITTED;
    Request *request = take_spare(backlog);
    if (!request)
        return NOT_ADMITTED;
    memcpy(request->bytes, header, header->len);
    request->queue = queue;
    request->interrupted_at = 0;
    *admitted = request;
    if (!has_room(backlog, queue)) {
        TAILQ_INSERT_TAIL(&backlog->waiting, request, link);
        return ADMITTED_TO_WAIT;
    }
    TAILQ_INSERT_TAIL(&backlog->running, request, link);
    return ADMITTED_TO_RUN;
}

Admission backlog_admit(Backlog *backlog, const struct fuse_in_header *header, uintptr_t queue, Request **admitted)
{
    pthread_mutex_lock(&backlog->lock);
    const Admission admission = admit_locked(backlog, header, queue, admitted);
    pthread_mutex_unlock(&backlog->lock);
    return admission;
}

Request *backlog_finish(Backlog *backlog, Request *request)
{
    pthread_mutex_lock(&backlog->lock);
    retire(backlog, &backlog->running, request);
    Request *next = TAILQ_FIRST(&backlog->waiting);
    while (next && !has_room(backlog, next->queue))
        next = TAILQ_NEXT(next, link);
    if (next) {
        TAILQ_REMOVE(&backlog->waiting, next, link);
        TAILQ_INSERT_TAIL(&backlog->running, next, link);
    }
    pthread_mutex_unlock(&backlog->lock);
    return next;
}

static Request *find(const struct RequestList *list, uint64_t unique)
{
    Request *request = TAILQ_FIRST(list);
    while (request && request->header.unique != unique)
        request = TAILQ_NEXT(request, link);
    return request;
}

bool backlog_interrupt(Backlog *backlog, const struct fuse_in_header *interrupt)
{
    const uint64_t unique = ((const struct fuse_interrupt_in *)(interrupt + 1))->unique;
    pthread_mutex_lock(&backlog->lock);
    Request *request = find(&backlog->running, unique);
    if (!request)
        request = find(&backlog->waiting, unique);
    if (request)
        request->interrupted_at = clock_seconds();
    pthread_mutex_unlock(&backlog->lock);
    if (request)
        return true;

    /* Another thread may have taken the request and not yet admitted it. After EAGAIN the kernel sends the interrupt
     * again, unless the request is answered by then. */
    usleep(100);
    request_refuse(backlog->connection, interrupt, EAGAIN);
    return false;
}

#define SIGNAL_BIT(number) ((uint64_t)1 << ((number)-1))

/* The kernel adds SIGKILL for any signal that will end the process. */
static bool read_pending_signals(uint32_t thread, uint64_t *pending)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%u/status", thread);
    FILE *status = fopen(path, "re");
    *pending = 0;
    if (!status)
        return false;
    char line[256];
    while (fgets(line, sizeof line, status)) {
        if (!strncmp(line, "SigPnd:", strlen("SigPnd:")) || !strncmp(line, "ShdPnd:", strlen("ShdPnd:")))
            *pending |= strtoull(line + strlen("SigPnd:"), NULL, 16);
    }
    return fclose(status) == 0;
}

/* The kernel tells of a caller's first signal, whichever that is, and of no later one. A program does not expect EINTR
 * from a file because of a timer or a child, and a page fault that gets an error ends it with SIGBUS. */
static bool should_give_up(const Request *request)
{
    const struct fuse_read_in *read = (const struct fuse_read_in *)(&request->header + 1);
    const bool fills_a_page = request->header.opcode == FUSE_READ && !(read->read_flags & FUSE_READ_LOCKOWNER);
    const uint64_t requests_to_stop =
        SIGNAL_BIT(SIGINT) | SIGNAL_BIT(SIGTERM) | SIGNAL_BIT(SIGHUP) | SIGNAL_BIT(SIGQUIT);
    uint64_t pending;
    if (!read_pending_signals(request->header.pid, &pending))
        return clock_seconds() > request->interrupted_at + unseen_signal_seconds;
    if (pending & SIGNAL_BIT(SIGKILL))
        return true;
    return !fills_a_page && (pending & requests_to_stop);
}

/* Refuses the list's requests that should wait no longer, and returns whether any interrupted one is left. A request
 * that is running goes on, and the kernel drops its answer. */
static bool release_callers_in(Backlog *backlog, struct RequestList *list)
{
    bool is_any_left = false;
    for (Request *request = TAILQ_FIRST(list), *next; request; request = next) {
        next = TAILQ_NEXT(request, link);
        const bool is_interrupted = request->interrupted_at > 0;
        const bool must_refuse = backlog->is_closed || (is_interrupted && should_give_up(request));
        if (!must_refuse) {
            is_any_left |= is_interrupted;
            continue;
        }
        request_refuse(backlog->connection, &request->header, backlog->is_closed ? ENOTCONN : EINTR);
        request->interrupted_at = 0;
        if (list == &backlog->waiting)
            retire(backlog, list, request);
    }
    return is_any_left;
}

bool backlog_release_callers(Backlog *backlog)
{
    pthread_mutex_lock(&backlog->lock);
    const bool is_any_running = release_callers_in(backlog, &backlog->running);
    const bool is_any_waiting = release_callers_in(backlog, &backlog->waiting);
    pthread_mutex_unlock(&backlog->lock);
    return is_any_running || is_any_waiting;
}

void backlog_close(Backlog *backlog)
{
    pthread_mutex_lock(&backlog->lock);
    backlog->is_closed = true;
    pthread_mutex_unlock(&backlog->lock);
    backlog_release_callers(backlog);
}
