#include "fs/repliers.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/scope.h"
#include "program/log.h"

/* Sent to one thread, to end its wait in read(). */
#define WAKE_SIGNAL SIGUSR1

static void *serve(void *context);

static void ignore_signal(int number)
{
    (void)number;
}

/* Returns an errno. */
static int start_one(Repliers *repliers)
{
    int problem = 0;
    pthread_mutex_lock(&repliers->lock);
    if (repliers->count < MOST_REPLIERS && !repliers->is_stopping) {
        struct Replier *replier = &repliers->threads[repliers->count];
        replier->all = repliers;
        repliers->idle++;
        problem = pthread_create(&replier->thread, NULL, serve, replier);
        repliers->idle -= problem != 0;
        repliers->count += !problem;
    }
    pthread_mutex_unlock(&repliers->lock);
    return problem;
}

static void answer(const Repliers *repliers, struct fuse_in_header *header)
{
    fuse_session_process_buf(repliers->filesystem->session, &(struct fuse_buf){.size = header->len, .mem = header});
}

static void dispatch(Repliers *repliers, struct fuse_in_header *header)
{
    Backlog *backlog = &repliers->taken->backlog;
    if (header->opcode == FUSE_INTERRUPT) {
        if (backlog_interrupt(backlog, header))
            kill(getpid(), INTERRUPT_SIGNAL);
        return;
    }
    Request *request;
    const uintptr_t queue = filesystem_queue(repliers->filesystem, header);
    const Admission admission = queue ? backlog_admit(backlog, header, queue, &request) : NOT_ADMITTED;
    if (admission == NOT_ADMITTED)
        answer(repliers, header);
    if (admission != ADMITTED_TO_RUN)
        return;
    if (!--repliers->idle)
        start_one(repliers);
    do
        answer(repliers, &request->header);
    while ((request = backlog_finish(backlog, request)));
    repliers->idle++;
}

/* False once the connection has ended. */
static bool serve_one(Repliers *repliers, union RequestBuffer *buffer)
{
    polling_before_read(&repliers->polling);
    const ssize_t size = read(repliers->taken->backlog.connection, buffer, REQUEST_BYTES);
    const int problem = errno;
    polling_after_read(&repliers->polling, size > 0 ? &buffer->header : NULL,
                       readahead_leaves_a_core(repliers->filesystem->readahead));
    if (size > 0)
        dispatch(repliers, &buffer->header);
    /* ENOENT is a request that was interrupted before we got it. */
    return size > 0 || problem == EINTR || problem == EAGAIN || problem == ENOENT || problem == ENOMEM;
}

static void *serve(void *context)
{
    const struct Replier *replier = context;
    Repliers *repliers = replier->all;
    pthread_setname_np(pthread_self(), "qfs-reply");
    while (!repliers->is_stopping && serve_one(repliers, &repliers->taken->buffers[replier - repliers->threads]))
        continue;
    kill(getpid(), SIGHUP);
    return NULL;
}

/* Without FUSE_PARALLEL_DIROPS, a lookup that waits for a source holds up every other in its folder, past any signal.
 */
static void ask_for_more(Filesystem *fs, const struct fuse_init_in *offer, struct fuse_init_out *reply)
{
    enum { DIRECT_IO_ALLOW_MMAP = 1 << (36 - 32) };
    reply->flags |= offer->flags & FUSE_PARALLEL_DIROPS;
    if (fs->is_direct && !(offer->flags & FUSE_INIT_EXT && offer->flags2 & DIRECT_IO_ALLOW_MMAP)) {
        log_line(LOG_WARNING, "-o direct would break mmap before Linux 6.6, so reads go through the page cache");
        fs->is_direct = false;
    }
    reply->flags |= fs->is_direct ? FUSE_INIT_EXT : 0;
    reply->flags2 |= fs->is_direct ? DIRECT_IO_ALLOW_MMAP : 0;
}

/* libfuse 3.14 cannot ask for those, so its answer to the kernel's first request goes into a pipe, to be amended. */
static bool shake_hands(Repliers *repliers, Error *err)
{
    const int connection = repliers->taken->backlog.connection;
    union RequestBuffer *request = repliers->taken->buffers;
    /* If it is unmounted already, the repliers will find that out. */
    if (read(connection, request, REQUEST_BYTES) <= 0)
        return true;
    int ends[2] = {-1, -1};
    const bool has_pipe = !pipe2(ends, O_CLOEXEC | O_NONBLOCK);
    AUTO_CLOSE const int reading = ends[0], writing = ends[1], kept = dup(connection);
    if (!has_pipe || kept < 0 || dup3(writing, connection, O_CLOEXEC) < 0)
        return fail_errno_in(err, errno, "the kernel's FUSE handshake");
    answer(repliers, &request->header);
    struct {
        struct fuse_out_header header;
        struct fuse_init_out init;
    } reply = {0};
    const ssize_t size = dup3(kept, connection, O_CLOEXEC) < 0 ? -1 : read(reading, &reply, sizeof reply);
    ask_for_more(repliers->filesystem, (const struct fuse_init_in *)(&request->header + 1), &reply.init);
    return (size > 0 && !reply.header.error && write(connection, &reply, (size_t)size) == size) ||
           fail(err, "the kernel's FUSE handshake failed");
}

bool repliers_connect(Repliers *repliers, Filesystem *filesystem, Error *err)
{
    void *shared =
        mmap(NULL, sizeof(TakenRequests), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    *repliers = (Repliers){filesystem, shared, PTHREAD_MUTEX_INITIALIZER};
    if (shared == MAP_FAILED)
        return fail_memory(err);
    backlog_init(&repliers->taken->backlog, fuse_session_fd(filesystem->session));
    polling_init(&repliers->polling, fuse_session_fd(filesystem->session));
    return shake_hands(repliers, err);
}

bool repliers_start(Repliers *repliers, Error *err)
{
    sigaction(WAKE_SIGNAL, &(struct sigaction){.sa_handler = ignore_signal}, NULL);
    for (int i = 0; i < FIRST_REPLIERS; i++) {
        const int problem = start_one(repliers);
        if (problem)
            return fail_errno_in(err, problem, "cannot start a thread");
    }
    return true;
}

void repliers_stop(Repliers *repliers)
{
    pthread_mutex_lock(&repliers->lock);
    repliers->is_stopping = true;
    unsigned left = repliers->count;
    pthread_mutex_unlock(&repliers->lock);
    /* A signal can come just before the read(), so it is sent until the thread is gone. */
    while (left) {
        const pthread_t thread = repliers->threads[left - 1].thread;
        pthread_kill(thread, WAKE_SIGNAL);
        if (pthread_tryjoin_np(thread, NULL))
            usleep(200);
        else
            left--;
    }
}
