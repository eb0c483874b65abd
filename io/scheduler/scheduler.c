/* Runs the pieces that pieces.c has queued. A reader fetches the piece that it needs itself, if it may. The others get
 * threads, which end when nothing is left to start. */
#include "io/scheduler/scheduler.h"

#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "base/fork.h"
#include "base/thread.h"
#include "io/scheduler/pieces.h"

enum { CANCEL_INTERVAL_NANOSECONDS = 20 * 1000 * 1000 };

struct Scheduler {
    pthread_mutex_t lock;   /* for all of this, and for its files' own fields; never held across a request */
    pthread_cond_t settled; /* a piece or a thread has ended */
    Pieces pieces;
    unsigned threads;
    ForkWatch fork_watch;
};

uint64_t scheduler_window(const Cache *cache)
{
    return pieces_window(cache);
}

/* Pieces in use */

/* Counts the caller as a user of the piece. Returns false if the cache has evicted it just now. */
static bool enter_piece(Scheduler *scheduler, RemotePiece *piece)
{
    if (piece->state == PIECE_FETCHED && !piece->users) {
        piece->blob = cache_find(scheduler->pieces.cache, piece->key);
        if (!piece->blob)
            return false;
    }
    piece->users++;
    return true;
}

static void leave_piece(Scheduler *scheduler, RemotePiece *piece)
{
    piece->users--;
    if (piece->users)
        return;
    if (piece->blob)
        cache_unpin(scheduler->pieces.cache, piece->blob);
    piece->blob = NULL;
    if (piece->state == PIECE_FAILED) {
        free(piece->error);
        free(piece);
    }
}

/* Running requests */

/* A stream's pieces run in their order. What nobody waits for yet must also fit in the window, since a running piece
 * pins its memory without a reservation. */
static bool may_start(const Scheduler *scheduler, const RemotePiece *piece)
{
    if (piece->state != PIECE_QUEUED)
        return false;
    const StorageCost *cost = &piece->file->cost;
    bool is_earlier = true;
    unsigned requests = 0;
    uint64_t running_bytes = 0;
    for (const RemotePiece *other = TAILQ_FIRST(&scheduler->pieces.pending); other; other = TAILQ_NEXT(other, link)) {
        if (other == piece)
            is_earlier = false;
        if (cost->gap_bytes && is_earlier && other->file == piece->file && other->stream == piece->stream)
            return false;
        if (other->state == PIECE_RUNNING) {
            if (other->file == piece->file)
                requests++;
            running_bytes += other->end - other->start;
        }
    }
    if (requests >= cost->requests)
        return false;
    return piece->users || running_bytes <= scheduler_window(scheduler->pieces.cache);
}

/* Releases the lock during the request. The caller has entered the piece, and marked it as running. */
static void fetch(Scheduler *scheduler, RemotePiece *piece)
{
    pthread_mutex_unlock(&scheduler->lock);
    Cache *cache = scheduler->pieces.cache;
    const RemoteFile *file = piece->file;
    const size_t bytes = piece->end - piece->start;
    Error err;
    bool is_new;
    Blob *blob = cache_claim(cache, piece->key, bytes, BLOB_AHEAD, &is_new, &err);
    bool is_fetched = false;
    if (blob) {
        is_fetched = file->fetch(file->context, piece->stream, piece->start, blob_data(blob), bytes, &err);
        cache_publish(cache, blob, is_fetched);
    }

    pthread_mutex_lock(&scheduler->lock);
    piece->blob = blob;
    pieces_settle(&scheduler->pieces, piece, is_fetched ? NULL : &err);
    pthread_cond_broadcast(&scheduler->settled);
}

static RemotePiece *next_to_start(const Scheduler *scheduler)
{
    RemotePiece *piece = TAILQ_FIRST(&scheduler->pieces.pending);
    while (piece && !may_start(scheduler, piece))
        piece = TAILQ_NEXT(piece, link);
    return piece;
}

static void start_threads(Scheduler *scheduler);

/* The thread is given its first piece, which is running already. */
static void *fetch_while_there_is_work(void *first_piece)
{
    RemotePiece *piece = first_piece;
    Scheduler *scheduler = piece->file->scheduler;
    pthread_setname_np(pthread_self(), "qfs-fetch");
    pthread_mutex_lock(&scheduler->lock);
    while (piece) {
        fetch(scheduler, piece);
        leave_piece(scheduler, piece);
        piece = next_to_start(scheduler);
        if (piece) {
            piece->state = PIECE_RUNNING;
            piece->users++;
            start_threads(scheduler);
        }
    }
    scheduler->threads--;
    pthread_cond_broadcast(&scheduler->settled);
    pthread_mutex_unlock(&scheduler->lock);
    return NULL;
}

/* If no thread can be had, the pieces stay queued, and their readers fetch them. */
static void start_threads(Scheduler *scheduler)
{
    for (RemotePiece *piece = next_to_start(scheduler); piece; piece = next_to_start(scheduler)) {
        pthread_t thread;
        if (!thread_start(&thread, fetch_while_there_is_work, piece))
            return;
        pthread_detach(thread);
        scheduler->threads++;
        piece->state = PIECE_RUNNING;
        piece->users++;
    }
}

/* Reading */

/* Chooses the piece that a waiting reader should fetch itself, or NULL. If no other thread can be had, that may be a
 * piece that comes before the wanted one. */
static RemotePiece *piece_for_reader(Scheduler *scheduler, RemotePiece *wanted)
{
    if (may_start(scheduler, wanted))
        return wanted;
    start_threads(scheduler);
    return wanted->state == PIECE_QUEUED ? next_to_start(scheduler) : NULL;
}

/* The caller has entered the piece. */
static void wait_for(Scheduler *scheduler, RemotePiece *wanted)
{
    while (wanted->state == PIECE_QUEUED || wanted->state == PIECE_RUNNING) {
        RemotePiece *piece = piece_for_reader(scheduler, wanted);
        if (!piece) {
            pthread_cond_wait(&scheduler->settled, &scheduler->lock);
            continue;
        }
        piece->state = PIECE_RUNNING;
        piece->users++;
        start_threads(scheduler);
        fetch(scheduler, piece);
        leave_piece(scheduler, piece);
    }
    start_threads(scheduler);
}

/* Gives the fetched piece that has the position, and enters it. A request that was under way before this read may have
 * met a failure that has passed since, so the read then gets one of its own. */
static RemotePiece *obtain(RemoteFile *file, uint64_t position, uint64_t end, Error *err)
{
    Scheduler *scheduler = file->scheduler;
    const uint64_t horizon = min_u64(end, position + scheduler_window(scheduler->pieces.cache));
    bool has_failed_once = false;
    for (;;) {
        if (!pieces_request(&scheduler->pieces, file, position, horizon))
            return as_null(fail_memory(err));
        RemotePiece *piece = pieces_find(&scheduler->pieces, file, position);
        if (!piece || !enter_piece(scheduler, piece))
            continue;
        const bool is_final = piece->state == PIECE_QUEUED || has_failed_once;
        wait_for(scheduler, piece);
        if (piece->state == PIECE_FETCHED)
            return piece;
        if (piece->error)
            *err = *piece->error;
        else
            (void)fail_memory(err);
        leave_piece(scheduler, piece);
        if (is_final)
            return NULL;
        has_failed_once = true;
    }
}

bool scheduler_read(RemoteFile *file, uint64_t offset, void *out, size_t bytes, Error *err)
{
    Scheduler *scheduler = file->scheduler;
    const uint64_t end = offset + bytes;
    uint64_t at = offset;
    pthread_mutex_lock(&scheduler->lock);
    while (at < end) {
        RemotePiece *piece = obtain(file, at, end, err);
        if (!piece)
            break;
        const uint64_t stop = min_u64(end, piece->end);
        pieces_note_read(&scheduler->pieces, piece, at, stop);
        const char *data = blob_data(piece->blob);
        pthread_mutex_unlock(&scheduler->lock);
        memcpy((char *)out + (at - offset), data + (at - piece->start), stop - at);
        pthread_mutex_lock(&scheduler->lock);
        leave_piece(scheduler, piece);
        at = stop;
    }
    pthread_mutex_unlock(&scheduler->lock);
    return at == end;
}

void scheduler_announce(RemoteFile *file, uint64_t offset, uint64_t bytes, bool may_go_on)
{
    Scheduler *scheduler = file->scheduler;
    pthread_mutex_lock(&scheduler->lock);
    pieces_request(&scheduler->pieces, file, offset, offset + bytes);
    if (may_go_on && file->cancel)
        pieces_request_on_credit(&scheduler->pieces, file, offset, offset + bytes);
    pthread_mutex_unlock(&scheduler->lock);
}

void scheduler_invalidate(RemoteFile *file)
{
    pthread_mutex_lock(&file->scheduler->lock);
    file->version++;
    pthread_mutex_unlock(&file->scheduler->lock);
}

/* Closing and forking */

/* Drops the file's pieces that are not running, and says whether any is. */
static bool drop_idle_pieces(Pieces *pieces, PieceList *list, const RemoteFile *file)
{
    bool is_any_running = false;
    for (RemotePiece *piece = TAILQ_FIRST(list), *next; piece; piece = next) {
        next = TAILQ_NEXT(piece, link);
        if (piece->file != file)
            continue;
        if (piece->state == PIECE_RUNNING)
            is_any_running = true;
        else
            pieces_drop(pieces, piece);
    }
    return is_any_running;
}

void scheduler_close(RemoteFile *file)
{
    Scheduler *scheduler = file->scheduler;
    Pieces *pieces = &scheduler->pieces;
    pthread_mutex_lock(&scheduler->lock);
    while (drop_idle_pieces(pieces, &pieces->pending, file)) {
        if (!file->cancel) {
            pthread_cond_wait(&scheduler->settled, &scheduler->lock);
            continue;
        }
        /* A thread may be just about to make its request, so the storage is asked again until none runs. */
        pthread_mutex_unlock(&scheduler->lock);
        file->cancel(file->context);
        nanosleep(&(struct timespec){.tv_nsec = CANCEL_INTERVAL_NANOSECONDS}, NULL);
        pthread_mutex_lock(&scheduler->lock);
    }
    drop_idle_pieces(pieces, &pieces->fetched, file);
    pthread_mutex_unlock(&scheduler->lock);
}

static void free_all(PieceList *list)
{
    for (RemotePiece *piece = TAILQ_FIRST(list), *next; piece; piece = next) {
        next = TAILQ_NEXT(piece, link);
        free(piece);
    }
    TAILQ_INIT(list);
}

/* The threads that used the pieces are gone, and the cache drops what they had pinned. */
static void reset_in_child(void *context)
{
    Scheduler *scheduler = context;
    free_all(&scheduler->pieces.pending);
    free_all(&scheduler->pieces.fetched);
    scheduler->pieces.debt_bytes = 0;
    scheduler->threads = 0;
    pthread_cond_init(&scheduler->settled, NULL);
}

/* Its files are closed, so the last threads are on their way out. */
static void stop(void *context)
{
    Scheduler *scheduler = context;
    pthread_mutex_lock(&scheduler->lock);
    while (scheduler->threads)
        pthread_cond_wait(&scheduler->settled, &scheduler->lock);
    pthread_mutex_unlock(&scheduler->lock);
    fork_unwatch(&scheduler->fork_watch);
}

Scheduler *scheduler_create(Cache *cache, uint64_t owner, Arena *arena, Error *err)
{
    Scheduler *scheduler = arena_new(arena, Scheduler, err);
    if (!scheduler)
        return NULL;
    *scheduler = (Scheduler){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .settled = PTHREAD_COND_INITIALIZER,
        .pieces = {.cache = cache, .owner = owner},
        .fork_watch = {.reset = reset_in_child, .context = scheduler, .held = &scheduler->lock},
    };
    TAILQ_INIT(&scheduler->pieces.pending);
    TAILQ_INIT(&scheduler->pieces.fetched);
    if (!fork_watch(&scheduler->fork_watch, err))
        return NULL;
    return arena_adopt(arena, scheduler, stop, err);
}
