#include "io/forwards.h"

#include <errno.h>
#include <stdatomic.h>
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
    SKIP_BYTES = 1 << 20, /* the most that the kernel asks of a daemon at once */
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
    const uint64_t start = offset - min_u64(offset, LEAD_BYTES);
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

/* A failure in the gap is for whoever wants those bytes. */
static ssize_t read_in_turn(Lane *lane, int fd, void *out, size_t bytes, uint64_t offset)
{
    pthread_mutex_lock(lane->turn);
    AUTO_FREE void *skipped = lane->position < offset ? malloc(SKIP_BYTES) : NULL;
    while (skipped && lane->position < offset) {
        const ssize_t got = pread(fd, skipped, min_u64(offset - lane->position, SKIP_BYTES), (off_t)lane->position);
        if (got <= 0)
            break;
        lane->position += (size_t)got;
    }
    const ssize_t got = pread(fd, out, bytes, (off_t)offset);
    lane->position = max_u64(lane->position, offset + bytes);
    pthread_mutex_unlock(lane->turn);
    return got;
}

ssize_t forwards_read(Forwards *forwards, int fd, void *out, size_t bytes, uint64_t offset)
{
    Road *road;
    Lane *lane = enter(forwards, fd, offset, bytes, &road);
    if (!lane)
        return pread(fd, out, bytes, (off_t)offset);
    if (!road->is_open)
        reopen(road, fd);
    const int own = road->descriptors[lane - road->lanes];
    const ssize_t got = own < 0 || offset + bytes <= lane->position ? pread(fd, out, bytes, (off_t)offset)
                                                                    : read_in_turn(lane, own, out, bytes, offset);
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
