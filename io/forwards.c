#include "io/forwards.h"

#include <errno.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "base/arith.h"
#include "base/clock.h"
#include "base/fork.h"
#include "base/scope.h"
#include "io/linux.h"

enum {
    ROADS = 4,
    LANES = 4,
    IDLE_SECONDS = 1,
    STRIDE_BYTES = 17 * STASH_BLOCK_BYTES, /* the kernel asks a daemon for 1 MiB at most */
    LEAD_BYTES = 512 << 10,
    NARROWEST_GAP = 8 << 20, /* such a daemon has fetched more than this ahead already */
    WIDEST_GAP = 32 << 20,   /* about what a jump throws away */
    RECENT_BYTES = 64 << 20, /* behind a run, and so still in the kernel's cache */
};

/* A run of reads. */
typedef struct {
    uint64_t start, reach, wanted_bytes, last_used;
    unsigned users;
    pthread_mutex_t *turn;
    _Atomic uint64_t position; /* read up to here */
} Lane;

/* The lanes of one file. An open drops the file's cached pages, so their descriptors are opened together. */
typedef struct {
    int file; /* the caller's descriptor, or -1 */
    unsigned users;
    double last_used;
    Lane lanes[LANES];
    pthread_mutex_t *opening;
    atomic_bool is_open;
    int descriptors[LANES];
} Road;

struct Forwards {
    pthread_mutex_t *lock; /* for all that is neither atomic nor a descriptor */
    uint64_t clock;
    Road roads[ROADS];
};

Forwards *forwards_create(Arena *arena, Error *err)
{
    Forwards *forwards = arena_new(arena, Forwards, err);
    bool is_made = forwards && (forwards->lock = fork_safe_mutex(arena, err));
    for (size_t i = 0; is_made && i < ROADS; i++) {
        Road *road = &forwards->roads[i];
        road->file = -1;
        is_made = (road->opening = fork_safe_mutex(arena, err));
        for (size_t j = 0; is_made && j < LANES; j++) {
            road->descriptors[j] = -1;
            is_made = (road->lanes[j].turn = fork_safe_mutex(arena, err));
        }
    }
    return is_made ? forwards : NULL;
}

static void assign(Road *road, int fd)
{
    road->file = fd;
    road->is_open = false;
    for (Lane *lane = road->lanes; lane < road->lanes + LANES; lane++)
        *lane = (Lane){.turn = lane->turn};
}

/* NULL while other files use them all, as when the headers of many shards are read. */
static Road *find_road(Forwards *forwards, int fd)
{
    Road *stalest = NULL;
    for (Road *road = forwards->roads; road < forwards->roads + ROADS; road++) {
        if (road->file == fd)
            return road;
        if (!road->users && (!stalest || road->last_used < stalest->last_used))
            stalest = road;
    }
    if (!stalest || (stalest->file >= 0 && stalest->last_used + IDLE_SECONDS > clock_seconds()))
        return NULL;
    assign(stalest, fd);
    return stalest;
}

/* The run that the offset continues, or else the stalest, started afresh. Long runs earn wide gaps. */
static Lane *find_lane(Road *road, uint64_t offset)
{
    uint64_t gap = NARROWEST_GAP;
    Lane *found = NULL, *stalest = NULL;
    for (const Lane *lane = road->lanes; lane < road->lanes + LANES; lane++)
        gap = min_u64(max_u64(gap, 8 * lane->wanted_bytes), WIDEST_GAP);
    for (Lane *lane = road->lanes; lane < road->lanes + LANES; lane++) {
        if (lane->last_used && lane->start <= offset && offset <= lane->reach + gap &&
            lane->reach <= offset + RECENT_BYTES && (!found || lane->start > found->start))
            found = lane;
        if (!lane->users && (!stalest || lane->last_used < stalest->last_used))
            stalest = lane;
    }
    /* Threads that set out together arrive in any order, so a run begins a little early. */
    const uint64_t start = (offset - min_u64(offset, LEAD_BYTES)) / STASH_BLOCK_BYTES * STASH_BLOCK_BYTES;
    if (!found && stalest)
        *stalest = (Lane){start, offset, .turn = stalest->turn, .position = start};
    return found ? found : stalest;
}

static Lane *enter(Forwards *forwards, int fd, uint64_t offset, size_t bytes, Road **road)
{
    pthread_mutex_lock(forwards->lock);
    Lane *lane = (*road = find_road(forwards, fd)) ? find_lane(*road, offset) : NULL;
    if (lane) {
        lane->reach = max_u64(lane->reach, offset + bytes);
        lane->wanted_bytes += bytes;
        lane->last_used = ++forwards->clock;
        lane->users++;
        (*road)->users++;
    }
    pthread_mutex_unlock(forwards->lock);
    return lane;
}

/* What the stash gives counts for the run that put it there. */
static void credit(Forwards *forwards, int fd, uint64_t offset, size_t bytes)
{
    pthread_mutex_lock(forwards->lock);
    for (Road *road = forwards->roads; road < forwards->roads + ROADS; road++) {
        for (Lane *lane = road->lanes; road->file == fd && lane < road->lanes + LANES; lane++) {
            if (lane->start <= offset && offset < lane->reach) {
                lane->wanted_bytes += bytes;
                road->last_used = clock_seconds();
            }
        }
    }
    pthread_mutex_unlock(forwards->lock);
}

static void leave(Forwards *forwards, Road *road, Lane *lane)
{
    pthread_mutex_lock(forwards->lock);
    road->last_used = clock_seconds();
    road->users--;
    lane->users--;
    pthread_mutex_unlock(forwards->lock);
}

/* With an `fd` of -1 it only closes them. */
static void reopen(Road *road, int fd)
{
    pthread_mutex_lock(road->opening);
    for (int *own = road->descriptors; !road->is_open && own < road->descriptors + LANES; own++) {
        AUTO_CLOSE const int old = scope_take_fd(own);
        *own = fd < 0 ? -1 : linux_open_for_reading(fd);
    }
    road->is_open = road->is_open || fd >= 0;
    pthread_mutex_unlock(road->opening);
}

/* Moves the lane on past the range, and returns how much of that it has copied. A failure stops it, and is for whoever
 * wants those bytes. */
static size_t advance(Lane *lane, int fd, const Stash *stash, ByteRange wanted, char *out)
{
    const uint64_t goal = round_up(wanted.end, STASH_BLOCK_BYTES);
    AUTO_FREE char *buffer = malloc(min_u64(goal - lane->position, STRIDE_BYTES));
    size_t done = 0;
    while (buffer && lane->position < wanted.end) {
        const uint64_t start = lane->position, end = min_u64(start - start % STASH_BLOCK_BYTES + STRIDE_BYTES, goal);
        const ssize_t got = pread(fd, buffer, end - start, (off_t)start);
        if (got <= 0)
            break;
        const ByteRange read = {start, start + (size_t)got};
        stash_put(stash, read, buffer, wanted);
        if (read.end > wanted.start) {
            const size_t part = min_u64(read.end, wanted.end) - (wanted.start + done);
            memcpy(out + done, buffer + (wanted.start + done - start), part);
            done += part;
        }
        lane->position = read.end;
    }
    return done;
}

static ssize_t read_behind(int fd, const Stash *stash, ByteRange wanted, char *out)
{
    const size_t taken = stash_take(stash, wanted, out);
    return taken ? (ssize_t)taken : pread(fd, out, stash_next(stash, wanted) - wanted.start, (off_t)wanted.start);
}

static ssize_t read_in_lane(Lane *lane, int own, int fd, const Stash *stash, ByteRange wanted, char *out)
{
    if (lane->position <= wanted.start) {
        pthread_mutex_lock(lane->turn);
        const bool is_ahead = lane->position <= wanted.start;
        ssize_t got = is_ahead ? (ssize_t)advance(lane, own, stash, wanted, out) : 0;
        if (is_ahead && !got) {
            got = pread(own, out, wanted.end - wanted.start, (off_t)wanted.start);
            lane->position = wanted.start + (got > 0 ? (size_t)got : 0);
        }
        pthread_mutex_unlock(lane->turn);
        if (is_ahead)
            return got;
    }
    return read_behind(fd, stash, (ByteRange){wanted.start, min_u64(wanted.end, lane->position)}, out);
}

ssize_t forwards_read(Forwards *forwards, int fd, const Stash *stash, void *out, size_t bytes, uint64_t offset)
{
    const ByteRange wanted = {offset, offset + bytes};
    const size_t taken = stash_take(stash, wanted, out);
    if (taken) {
        credit(forwards, fd, offset, taken);
        return (ssize_t)taken;
    }
    Road *road;
    Lane *lane = enter(forwards, fd, offset, bytes, &road);
    if (!lane)
        return pread(fd, out, bytes, (off_t)offset);
    if (!road->is_open)
        reopen(road, fd);
    const int own = road->descriptors[lane - road->lanes];
    const ssize_t got =
        own < 0 ? pread(fd, out, bytes, (off_t)offset) : read_in_lane(lane, own, fd, stash, wanted, out);
    const int cause = errno;
    leave(forwards, road, lane);
    errno = cause;
    return got;
}

void forwards_forget(Forwards *forwards, int fd)
{
    for (Road *road = forwards->roads; road < forwards->roads + ROADS; road++) {
        pthread_mutex_lock(forwards->lock);
        const bool is_its = road->file == fd;
        if (is_its) {
            assign(road, -1);
            road->last_used = 0;
        }
        pthread_mutex_unlock(forwards->lock);
        if (is_its)
            reopen(road, -1);
    }
}
