/* The message is that of fuse_lowlevel_notify_store(), which would copy pieces that are not adjacent. It goes through
 * a pipe because the kernel then pins our pages in batches, where a write pins them one at a time. */
#include "fs/pusher.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <string.h>
#include <unistd.h>

#include "lib/pages.h"

/* A pipe holds twice the bytes of a push, since pieces begin and end inside pages. */
enum { PIPE_BYTES = 2 * PUSH_STEP };
enum { READ_END, WRITE_END };

typedef struct {
    int ends[2];
} Pipe;

struct Pusher {
    Filesystem *filesystem;
    Pipe **pipes;
    atomic_uint pipes_taken;
};

static void close_pipe(void *context)
{
    const Pipe *pipe = context;
    close(pipe->ends[READ_END]);
    close(pipe->ends[WRITE_END]);
}

static Pipe *open_pipe(Arena *arena, Error *err)
{
    Pipe *pipe = arena_new(arena, Pipe, err);
    if (!pipe)
        return NULL;
    if (pipe2(pipe->ends, O_CLOEXEC | O_NONBLOCK))
        return as_null(fail_errno_in(err, errno, "cannot open the pipes that -o push needs"));
    if (!arena_adopt(arena, pipe, close_pipe, err))
        return NULL;
    if (fcntl(pipe->ends[READ_END], F_SETPIPE_SZ, PIPE_BYTES) < 0)
        return fail_null(err, "-o push needs pipes of %d bytes: %s; see the limits in pipe(7)", PIPE_BYTES,
                         strerror(errno));
    return pipe;
}

Pusher *pusher_create(Filesystem *filesystem, unsigned threads, Arena *arena, Error *err)
{
    Pusher *pusher = arena_copy(arena, &(Pusher){.filesystem = filesystem}, sizeof *pusher, err);
    if (!pusher)
        return NULL;
    pusher->pipes = arena_array(arena, threads, sizeof(Pipe *), err);
    if (!pusher->pipes)
        return NULL;
    for (unsigned i = 0; i < threads; i++) {
        pusher->pipes[i] = open_pipe(arena, err);
        if (!pusher->pipes[i])
            return NULL;
    }
    return pusher;
}

static const Pipe *pipe_of_this_thread(Pusher *pusher)
{
    static _Thread_local const Pipe *own;
    if (!own)
        own = pusher->pipes[pusher->pipes_taken++];
    return own;
}

/* Empties the pipe, so that what is left of a message cannot pass for the start of the next. */
static void drain(const Pipe *pipe)
{
    char rest[4096];
    while (read(pipe->ends[READ_END], rest, sizeof rest) > 0)
        continue;
}

static bool send_message(Pusher *pusher, const struct iovec *parts, size_t count, ssize_t bytes)
{
    const Pipe *pipe = pipe_of_this_thread(pusher);
    const int connection = fuse_session_fd(pusher->filesystem->session);
    const bool is_in_pipe = vmsplice(pipe->ends[WRITE_END], parts, count, SPLICE_F_NONBLOCK) == bytes;
    if (is_in_pipe && splice(pipe->ends[READ_END], NULL, connection, NULL, (size_t)bytes, 0) == bytes)
        return true;
    drain(pipe);
    return false;
}

bool pusher_store(void *context, const File *file, uint64_t offset, const struct iovec *pieces, int count)
{
    Pusher *pusher = context;
    const Node *node = node_of_file(file);
    struct {
        struct fuse_out_header header;
        struct fuse_notify_store_out store;
    } head = {.header = {.error = FUSE_NOTIFY_STORE}, .store = {.nodeid = node->id, .offset = offset}};
    struct iovec parts[1 + MAX_RUN_PAGES] = {{.iov_base = &head, .iov_len = sizeof head}};
    for (int i = 0; i < count; i++) {
        parts[1 + i] = pieces[i];
        head.store.size += (uint32_t)pieces[i].iov_len;
    }
    head.header.len = sizeof head + head.store.size;
    if (!send_message(pusher, parts, 1 + (size_t)count, head.header.len))
        return false;
    pusher->filesystem->stats.pushed_bytes += head.store.size;
    return true;
}
