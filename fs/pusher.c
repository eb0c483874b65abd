/* The message is that of fuse_lowlevel_notify_store(), which would copy pieces that are not adjacent. It goes through
 * a pipe because the kernel then pins our pages in batches, where a write pins them one at a time. */
#include "fs/pusher.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <string.h>
#include <unistd.h>

#include "lib/pages.h"

/* Twice a push, since pieces begin and end inside pages. */
enum { PIPE_BYTES = 2 * PUSH_STEP };

typedef struct {
    int ends[2];
} Pipe;

struct Pusher {
    Filesystem *filesystem;
    Pipe **pipes;
    atomic_uint pipes_taken;
};

static void close_pipe(void *pipe)
{
    close(((Pipe *)pipe)->ends[0]);
    close(((Pipe *)pipe)->ends[1]);
}

static Pipe *open_pipe(Arena *arena, Error *err)
{
    Pipe *pipe = arena_new(arena, Pipe, err);
    if (pipe && pipe2(pipe->ends, O_CLOEXEC | O_NONBLOCK))
        return as_null(fail_errno_in(err, errno, "cannot open the pipes that -o push needs"));
    if (!pipe || !arena_adopt(arena, pipe, close_pipe, err))
        return NULL;
    return fcntl(pipe->ends[0], F_SETPIPE_SZ, PIPE_BYTES) >= 0
               ? pipe
               : fail_null(err, "-o push needs pipes of %d bytes: %s; see the limits in pipe(7)", PIPE_BYTES,
                           strerror(errno));
}

Pusher *pusher_create(Filesystem *filesystem, unsigned threads, Arena *arena, Error *err)
{
    Pusher *pusher = arena_copy(arena, &(Pusher){filesystem}, sizeof *pusher, err);
    if (!pusher || !(pusher->pipes = arena_array(arena, threads, sizeof(Pipe *), err)))
        return NULL;
    for (unsigned i = 0; i < threads; i++) {
        if (!(pusher->pipes[i] = open_pipe(arena, err)))
            return NULL;
    }
    return pusher;
}

static bool send_message(Pusher *pusher, const struct iovec *parts, size_t count, ssize_t bytes)
{
    static _Thread_local const Pipe *own;
    own = own ? own : pusher->pipes[pusher->pipes_taken++];
    if (vmsplice(own->ends[1], parts, count, SPLICE_F_NONBLOCK) == bytes &&
        splice(own->ends[0], NULL, fuse_session_fd(pusher->filesystem->session), NULL, (size_t)bytes, 0) == bytes)
        return true;
    /* What is left must not pass for the start of the next message. */
    for (char rest[4096]; read(own->ends[0], rest, sizeof rest) > 0;)
        continue;
    return false;
}

bool pusher_store(void *context, const File *file, uint64_t offset, const struct iovec *pieces, int count)
{
    Pusher *pusher = context;
    const Node *node = node_of_file(file);
    struct {
        struct fuse_out_header header;
        struct fuse_notify_store_out store;
    } head = {{.error = FUSE_NOTIFY_STORE}, {.nodeid = node->id, .offset = offset}};
    struct iovec parts[1 + MAX_PIECES] = {{&head, sizeof head}};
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
