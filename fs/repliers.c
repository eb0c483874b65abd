#include "fs/repliers.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Sent to one thread, to end its wait in read(). */
#define WAKE_SIGNAL SIGUSR1

static atomic_bool is_stopping;

static void ignore_signal(int number)
{
    (void)number;
}

/* False once the connection has ended. */
static bool serve_one(struct fuse_session *session, char *buffer)
{
    const ssize_t size = read(fuse_session_fd(session), buffer, REQUEST_BYTES);
    if (size > 0)
        fuse_session_process_buf(session, &(struct fuse_buf){.size = (size_t)size, .mem = buffer});
    /* ENOENT is a request that was interrupted before we got it. */
    return size > 0 || errno == EINTR || errno == EAGAIN || errno == ENOENT || errno == ENOMEM;
}

static void *serve(void *context)
{
    const struct Replier *replier = context;
    pthread_setname_np(pthread_self(), "qfs-reply");
    while (!is_stopping && serve_one(replier->session, replier->buffer))
        continue;
    kill(getpid(), SIGHUP);
    return NULL;
}

bool repliers_connect(Repliers *repliers, struct fuse_session *session, Error *err)
{
    *repliers = (Repliers){
        session, mmap(NULL, sizeof(RequestBuffers), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)};
    if (repliers->requests == MAP_FAILED)
        return fail_memory(err);
    /* If it is unmounted already, the repliers will find that out. */
    serve_one(session, repliers->requests->buffers[0]);
    return !fuse_session_exited(session) || fail(err, "the kernel's FUSE handshake failed");
}

bool repliers_start(Repliers *repliers, Error *err)
{
    sigaction(WAKE_SIGNAL, &(struct sigaction){.sa_handler = ignore_signal}, NULL);
    for (; repliers->count < REPLIERS; repliers->count++) {
        struct Replier *replier = &repliers->threads[repliers->count];
        *replier =
            (struct Replier){.session = repliers->session, .buffer = repliers->requests->buffers[repliers->count]};
        const int problem = pthread_create(&replier->thread, NULL, serve, replier);
        if (problem)
            return fail_errno_in(err, problem, "cannot start a thread");
    }
    return true;
}

void repliers_stop(Repliers *repliers)
{
    is_stopping = true;
    /* A signal can come just before the read(), so it is sent until the thread is gone. */
    while (repliers->count) {
        const pthread_t thread = repliers->threads[repliers->count - 1].thread;
        pthread_kill(thread, WAKE_SIGNAL);
        if (pthread_tryjoin_np(thread, NULL))
            usleep(200);
        else
            repliers->count--;
    }
}
