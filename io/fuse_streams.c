#include "io/fuse_streams.h"

#include <unistd.h>

#include "base/fork.h"
#include "io/linux.h"

const StorageCost fuse_cost = {
    .request_bytes = 1 << 20, /* the most that the kernel asks a daemon for */
    .requests = MAX_STREAMS,
    .gap_bytes = 32 << 20, /* about what rclone throws away at a jump */
};

/* Stream 0 has the file's own descriptor. Only so many files have more, since a model may have hundreds of shards. */
enum { MAX_FILES = 4, NO_FILE = -1 };

typedef struct {
    int file; /* the caller's descriptor */
    unsigned users;
    uint64_t last_used;
    pthread_mutex_t *opening; /* for the rest, since an open may hang */
    bool is_open;
    int descriptors[MAX_STREAMS]; /* -1 where there is none */
} Slot;

struct FuseStreams {
    pthread_mutex_t *lock;
    uint64_t clock;
    Slot slots[MAX_FILES];
};

FuseStreams *fuse_streams_create(Arena *arena, Error *err)
{
    FuseStreams *streams = arena_new(arena, FuseStreams, err);
    if (!streams)
        return NULL;
    streams->lock = fork_safe_mutex(arena, err);
    if (!streams->lock)
        return NULL;
    for (Slot *slot = streams->slots; slot < streams->slots + MAX_FILES; slot++) {
        *slot = (Slot){.file = NO_FILE, .opening = fork_safe_mutex(arena, err)};
        if (!slot->opening)
            return NULL;
    }
    return streams;
}

static void close_descriptors(Slot *slot)
{
    if (!slot->is_open)
        return;
    slot->is_open = false;
    for (unsigned stream = 1; stream < MAX_STREAMS; stream++) {
        if (slot->descriptors[stream] >= 0)
            close(slot->descriptors[stream]);
    }
}

/* Takes the file's slot, or else the least recently used idle one. Returns NULL while other files use them all. */
static Slot *enter_slot(FuseStreams *streams, int fd)
{
    pthread_mutex_lock(streams->lock);
    Slot *chosen = NULL;
    for (Slot *slot = streams->slots; slot < streams->slots + MAX_FILES; slot++) {
        if (slot->file == fd) {
            chosen = slot;
            break;
        }
        if (!slot->users && (!chosen || slot->last_used < chosen->last_used))
            chosen = slot;
    }
    Slot replaced = {0};
    if (chosen && chosen->file != fd) {
        replaced = *chosen;
        chosen->file = fd;
        chosen->is_open = false;
    }
    if (chosen) {
        chosen->users++;
        streams->clock++;
        chosen->last_used = streams->clock;
    }
    pthread_mutex_unlock(streams->lock);
    close_descriptors(&replaced);
    return chosen;
}

/* An open drops the file's pages from the kernel's cache, and so makes the other streams jump back. Therefore all are
 * opened at once. */
static int descriptor_of(Slot *slot, int fd, unsigned stream)
{
    pthread_mutex_lock(slot->opening);
    if (!slot->is_open) {
        for (unsigned i = 1; i < MAX_STREAMS; i++)
            slot->descriptors[i] = linux_open_for_reading(fd);
        slot->is_open = true;
    }
    const int own = slot->descriptors[stream];
    pthread_mutex_unlock(slot->opening);
    return own < 0 ? fd : own;
}

ssize_t fuse_streams_read(FuseStreams *streams, int fd, unsigned stream, void *out, size_t bytes, uint64_t offset)
{
    Slot *slot = stream ? enter_slot(streams, fd) : NULL;
    if (!slot)
        return pread(fd, out, bytes, (off_t)offset);
    const ssize_t got = pread(descriptor_of(slot, fd, stream), out, bytes, (off_t)offset);
    pthread_mutex_lock(streams->lock);
    slot->users--;
    pthread_mutex_unlock(streams->lock);
    return got;
}

void fuse_streams_forget(FuseStreams *streams, int fd)
{
    Slot forgotten = {0};
    pthread_mutex_lock(streams->lock);
    for (Slot *slot = streams->slots; slot < streams->slots + MAX_FILES; slot++) {
        if (slot->file == fd) {
            forgotten = *slot;
            *slot = (Slot){.file = NO_FILE, .opening = slot->opening};
        }
    }
    pthread_mutex_unlock(streams->lock);
    close_descriptors(&forgotten);
}
