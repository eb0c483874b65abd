#include "fs/repliers.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/scope.h"
#include "program/log.h"

/* This signal is sent to one thread, to end its wait in read(). */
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
        if (problem)
            repliers->idle--;
        else
            repliers->count++;
    }
    pthread_mutex_unlock(&repliers->lock);
    return problem;
}

static void answer(const Repliers *repliers, struct fuse_in_header *header)
{
    fuse_session_process_buf(repliers->filesystem->session, &(struct fuse_buf){.size = header->len, .mem = header});
}

/* Answers an admitted request, and then any waiting ones that get room by that. */
static void run_admitted(Repliers *repliers, Request *request)
{
    /* The request may hang, so another thread must be free to take the next. */
    const unsigned still_idle = --repliers->idle;
    if (still_idle == 0)
        start_one(repliers);
    while (request) {
        answer(repliers, &request->header);
        request = backlog_finish(&repliers->taken->backlog, request);
    }
    repliers->idle++;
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
    else if (admission == ADMITTED_TO_RUN)
        run_admitted(repliers, request);
}

/* Returns false once the connection has ended. */
static bool serve_one(Repliers *repliers, union RequestBuffer *buffer)
{
    polling_before_read(&repliers->polling);
    const ssize_t size = read(repliers->taken->backlog.connection, buffer, REQUEST_BYTES);
    const int problem = errno;
    polling_after_read(&repliers->polling, size > 0 ? &buffer->header : NULL,
                       readahead_leaves_a_core(repliers->filesystem->readahead));
    if (size > 0)
        dispatch(repliers, &buffer->header);
    /* ENOENT means that a request was interrupted before we got it. */
    return size > 0 || problem == EINTR || problem == EAGAIN || problem == ENOENT || problem == ENOMEM;
}

static void *serve(void *context)
{
    const struct Replier *replier = context;
    Repliers *repliers = replier->all;
    pthread_setname_np(pthread_self(), "qfs-reply");
    union RequestBuffer *buffer = &repliers->taken->buffers[replier - repliers->threads];
    while (!repliers->is_stopping && serve_one(repliers, buffer))
        continue;
    kill(getpid(), SIGHUP);
    return NULL;
}

/* Adds flags to the reply to FUSE_INIT. Without FUSE_PARALLEL_DIROPS, a lookup that waits for a source would hold up
 * every other in its folder, and no signal would end their wait. */
static void add_init_flags(Filesystem *fs, const struct fuse_init_in *offer, struct fuse_init_out *reply)
{
    /* This is bit 36 of the flags, and `flags2` holds those from 32 up. */
    enum { DIRECT_IO_ALLOW_MMAP = 1 << (36 - 32) };
    reply->flags |= offer->flags & FUSE_PARALLEL_DIROPS;
    const bool can_map_direct_files = (offer->flags & FUSE_INIT_EXT) && (offer->flags2 & DIRECT_IO_ALLOW_MMAP);
    if (fs->is_direct && !can_map_direct_files) {
        log_line(LOG_WARNING, "-o direct would break mmap before Linux 6.6, so reads go through the page cache");
        fs->is_direct = false;
    }
    if (fs->is_direct) {
        reply->flags |= FUSE_INIT_EXT;
        reply->flags2 |= DIRECT_IO_ALLOW_MMAP;
    }
}

/* libfuse 3.14 cannot ask for those flags. So a pipe takes the place of the connection while libfuse answers the
 * kernel's first request, and the answer is amended before it is sent on. */
static bool shake_hands(Repliers *repliers, Error *err)
{
    const int connection = repliers->taken->backlog.connection;
    union RequestBuffer *request = repliers->taken->buffers;
    /* If it is unmounted already, the repliers will find that out. */
    if (read(connection, request, REQUEST_BYTES) <= 0)
        return true;
    int ends[2] = {-1, -1};
    const bool has_pipe = !pipe2(ends, O_CLOEXEC | O_NONBLOCK);
    AUTO_CLOSE const int read_end = ends[0];
    AUTO_CLOSE const int write_end = ends[1];
    AUTO_CLOSE const int saved_connection = dup(connection);
    if (!has_pipe || saved_connection < 0 || dup3(write_end, connection, O_CLOEXEC) < 0)
        return fail_errno_in(err, errno, "the kernel's FUSE handshake");
    answer(repliers, &request->header);
    struct {
        struct fuse_out_header header;
        struct fuse_init_out init;
    } reply = {0};
    const bool is_restored = dup3(saved_connection, connection, O_CLOEXEC) >= 0;
    const ssize_t size = is_restored ? read(read_end, &reply, sizeof reply) : -1;
    add_init_flags(repliers->filesystem, (const struct fuse_init_in *)(&request->header + 1), &reply.init);
    const bool is_accepted = size > 0 && !reply.header.error;
    if (!is_accepted || write(connection, &reply, (size_t)size) != size)
        return fail(err, "the kernel's FUSE handshake failed");
    return true;
}

bool repliers_connect(Repliers *repliers, Filesystem *filesystem, Error *err)
{
    void *shared =
        mmap(NULL, sizeof(TakenRequests), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    *repliers = (Repliers){.filesystem = filesystem, .taken = shared, .lock = PTHREAD_MUTEX_INITIALIZER};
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
