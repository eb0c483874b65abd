#include "io/forwards.h"

#include <unistd.h>

#include "base/arith.h"
#include "base/fork.h"
#include "base/scope.h"
#include "io/linux.h"

enum {
    LANES = 8,
    SKIP_BYTES = 256 << 10,
    WIDEST_GAP = 32 << 20,   /* about what a jump throws away */
    RECENT_BYTES = 64 << 20, /* behind a run, and so still in the kernel's cache */
};

/* A run of reads. */
typedef struct {
    int file, own; /* descriptors: the caller's, and the lane's; -1 if unused */
    uint64_t start, reach, wanted_bytes, last_used;
    unsigned users;
    pthread_mutex_t *turn;
    _Atomic uint64_t position; /* read up to here */
} Lane;

struct Forwards {
    pthread_mutex_t *lock; /* for the lanes, but for their positions */
    uint64_t clock;
    Lane lanes[LANES];
};

Forwards *forwards_create(Arena *arena, Error *err)
{
    Forwards *forwards = arena_new(arena, Forwards, err);
    if (!forwards || !(forwards->lock = fork_safe_mutex(arena, err)))
        return NULL;
    for (Lane *lane = forwards->lanes; lane < forwards->lanes + LANES; lane++) {
        lane->file = lane->own = -1;
        if (!(lane->turn = fork_safe_mutex(arena, err)))
            return NULL;
    }
    return forwards;
}

/* Long runs earn wide gaps, so random reads pay for none. */
static Lane *find_run(Forwards *forwards, int fd, uint64_t offset)
{
    uint64_t gap = SKIP_BYTES;
    for (const Lane *lane = forwards->lanes; lane < forwards->lanes + LANES; lane++)
        gap = min_u64(max_u64(gap, 16 * lane->wanted_bytes - min_u64(16 * lane->wanted_bytes, MIB)), WIDEST_GAP);
    Lane *found = NULL;
    for (Lane *lane = forwards->lanes; lane < forwards->lanes + LANES; lane++) {
        if (lane->file == fd && lane->start <= offset && offset <= lane->reach + gap &&
            lane->reach <= offset + RECENT_BYTES && (!found || lane->start > found->start))
            found = lane;
    }
    return found;
}

static Lane *find_stalest(Forwards *forwards)
{
    Lane *found = NULL;
    for (Lane *lane = forwards->lanes; lane < forwards->lanes + LANES; lane++) {
        if (!lane->users && (!found || lane->last_used < found->last_used))
            found = lane;
    }
    return found;
}

/* Sets `*unwanted` to a descriptor to close. NULL if every lane is busy. */
static Lane *enter(Forwards *forwards, int fd, uint64_t offset, size_t bytes, int *unwanted)
{
    pthread_mutex_lock(forwards->lock);
    Lane *lane = find_run(forwards, fd, offset);
    if (!lane && (lane = find_stalest(forwards))) {
        *unwanted = lane->file == fd ? -1 : scope_take_fd(&lane->own);
        lane->file = fd;
        lane->start = lane->reach = lane->position = offset;
        lane->wanted_bytes = 0;
    }
    if (lane) {
        lane->reach = max_u64(lane->reach, offset + bytes);
        lane->wanted_bytes += bytes;
        lane->last_used = ++forwards->clock;
        lane->users++;
    }
    pthread_mutex_unlock(forwards->lock);
    return lane;
}

/* With the lane's turn. A failure in the gap is for whoever wants those bytes. */
static ssize_t read_on(Lane *lane, int fd, void *out, size_t bytes, uint64_t offset)
{
    if (lane->own < 0)
        lane->own = linux_open_for_reading(fd);
    fd = lane->own < 0 ? fd : lane->own;
    AUTO_FREE void *skipped = lane->position < offset ? malloc(SKIP_BYTES) : NULL;
    for (ssize_t got = 1; skipped && got > 0 && lane->position<offset; lane->position += got> 0 ? (size_t)got : 0)
        got = pread(fd, skipped, min_u64(offset - lane->position, SKIP_BYTES), (off_t)lane->position);
    const ssize_t got = pread(fd, out, bytes, (off_t)offset);
    lane->position = max_u64(lane->position, offset + bytes);
    return got;
}

ssize_t forwards_read(Forwards *forwards, int fd, void *out, size_t bytes, uint64_t offset)
{
    AUTO_CLOSE int unwanted = -1;
    Lane *lane = enter(forwards, fd, offset, bytes, &unwanted);
    if (!lane)
        return pread(fd, out, bytes, (off_t)offset);
    const bool is_behind = offset + bytes <= lane->position;
    if (!is_behind)
        pthread_mutex_lock(lane->turn);
    const ssize_t got = is_behind ? pread(fd, out, bytes, (off_t)offset) : read_on(lane, fd, out, bytes, offset);
    if (!is_behind)
        pthread_mutex_unlock(lane->turn);
    pthread_mutex_lock(forwards->lock);
    lane->users--;
    pthread_mutex_unlock(forwards->lock);
    return got;
}

void forwards_forget(Forwards *forwards, int fd)
{
    for (Lane *lane = forwards->lanes; lane < forwards->lanes + LANES; lane++) {
        pthread_mutex_lock(forwards->lock);
        AUTO_CLOSE const int own = lane->file == fd ? scope_take_fd(&lane->own) : -1;
        if (lane->file == fd) {
            lane->file = -1;
            lane->wanted_bytes = lane->last_used = 0;
        }
        pthread_mutex_unlock(forwards->lock);
    }
}
