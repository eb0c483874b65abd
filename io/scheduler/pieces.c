#include "io/scheduler/pieces.h"

#include <stdlib.h>

#include "base/arith.h"

enum {
    BLOCK_BYTES = 64 << 10, /* requests start and end at multiples of this */
    LARGEST_WINDOW_BYTES = 64 << 20,
    MAX_FETCHED_PIECES = 1024, /* since they are searched one by one */
    /* What is fetched on credit and never read may come to an eighth of what was announced, and two such requests. */
    CREDIT_SHARE = 8,
    CREDIT_REQUEST_BYTES = 2 << 20,
};

uint64_t pieces_window(const Cache *cache)
{
    return min_u64(max_u64(cache_capacity(cache) / 4, (uint64_t)4 * BLOCK_BYTES), LARGEST_WINDOW_BYTES);
}

static uint64_t size_of(const RemotePiece *piece)
{
    return piece->end - piece->start;
}

static bool belongs_to(const RemotePiece *piece, const RemoteFile *file)
{
    return piece->file == file && piece->version == file->version;
}

void pieces_drop(Pieces *pieces, RemotePiece *piece)
{
    TAILQ_REMOVE(piece->state == PIECE_FETCHED ? &pieces->fetched : &pieces->pending, piece, link);
    cache_retire(pieces->cache, piece->key);
    free(piece);
}

static RemotePiece *find_in(PieceList *list, const RemoteFile *file, uint64_t position)
{
    RemotePiece *piece = TAILQ_LAST(list, PieceList);
    while (piece && !(belongs_to(piece, file) && piece->start <= position && position < piece->end))
        piece = TAILQ_PREV(piece, PieceList, link);
    return piece;
}

RemotePiece *pieces_find(Pieces *pieces, const RemoteFile *file, uint64_t position)
{
    RemotePiece *piece = find_in(&pieces->pending, file, position);
    if (piece)
        return piece;
    piece = find_in(&pieces->fetched, file, position);
    if (!piece || cache_has(pieces->cache, piece->key))
        return piece;
    pieces_drop(pieces, piece);
    return NULL;
}

/* Gives the first position from `position` on that has no piece, or else one at or past `end`. */
static uint64_t first_missing(Pieces *pieces, const RemoteFile *file, uint64_t position, uint64_t end)
{
    while (position < end) {
        const RemotePiece *piece = pieces_find(pieces, file, position);
        if (!piece)
            break;
        position = piece->end;
    }
    return position;
}

/* Gives the start of the list's first piece after `position`, or else `end`. */
static uint64_t next_start_in(const PieceList *list, const RemoteFile *file, uint64_t position, uint64_t end)
{
    for (const RemotePiece *piece = TAILQ_FIRST(list); piece; piece = TAILQ_NEXT(piece, link)) {
        if (belongs_to(piece, file) && piece->start > position)
            end = min_u64(end, piece->start);
    }
    return end;
}

/* Several pieces must fit in the window, or nothing would be fetched while one is read. */
static uint64_t largest_piece(const Pieces *pieces, const RemoteFile *file)
{
    const uint64_t bytes = min_u64(file->cost.request_bytes, pieces_window(pieces->cache) / 4);
    return max_u64(bytes - bytes % BLOCK_BYTES, BLOCK_BYTES);
}

static unsigned stream_count(const RemoteFile *file)
{
    return file->cost.gap_bytes ? (unsigned)min_u64(file->cost.requests, MAX_STREAMS) : 0;
}

/* Chooses the stream that stands at the position, or else the least recently used. */
static unsigned choose_stream(const RemoteFile *file, uint64_t position)
{
    unsigned stalest = 0;
    for (unsigned i = 0; i < stream_count(file); i++) {
        if (file->streams[i].last_used && file->streams[i].position == position)
            return i;
        if (file->streams[i].last_used < file->streams[stalest].last_used)
            stalest = i;
    }
    return stalest;
}

/* Gives the position of the nearest stream that can read its way to `position`, or else `position` itself. The widest
 * gaps are only for a model that has been read at length, so that one row stays cheap. */
static uint64_t start_of_gap(const Pieces *pieces, const RemoteFile *file, uint64_t position)
{
    const uint64_t earned = max_u64(file->cost.gap_bytes / 4, size_mul(pieces->read_bytes, CREDIT_SHARE));
    uint64_t narrowest = min_u64(min_u64(file->cost.gap_bytes, earned), pieces_window(pieces->cache));
    uint64_t start = position;
    for (unsigned i = 0; i < stream_count(file); i++) {
        const uint64_t reached = file->streams[i].position;
        if (file->streams[i].last_used && reached <= position && position - reached <= narrowest) {
            narrowest = position - reached;
            start = reached;
        }
    }
    return start;
}

typedef enum {
    WANTED,          /* it was announced, or is being read */
    ON_CREDIT,       /* it lengthens a request that has to be made anyway */
    ALONE_ON_CREDIT, /* it must not make a reader wait longer */
} Reason;

/* Gives a queued piece that ends at the position and has room to grow, or else a new and empty one. */
static RemotePiece *piece_to_lengthen(Pieces *pieces, RemoteFile *file, uint64_t position, Reason reason)
{
    if (position > 0 && reason != ALONE_ON_CREDIT) {
        RemotePiece *previous = find_in(&pieces->pending, file, position - 1);
        if (previous && previous->state == PIECE_QUEUED && size_of(previous) < largest_piece(pieces, file))
            return previous;
    }
    RemotePiece *piece = malloc(sizeof *piece);
    if (!piece)
        return NULL;
    *piece = (RemotePiece){
        .file = file,
        .version = file->version,
        .start = position,
        .end = position,
        .stream = choose_stream(file, position),
        .key = {.owner = pieces->owner, .item = cache_new_id()},
    };
    TAILQ_INSERT_TAIL(&pieces->pending, piece, link);
    return piece;
}

/* `start` is a multiple of the block. */
static bool queue_range(Pieces *pieces, RemoteFile *file, uint64_t start, uint64_t end, Reason reason)
{
    end = min_u64(round_up(end, BLOCK_BYTES), file->size);
    uint64_t at = first_missing(pieces, file, start, end);
    while (at < end) {
        RemotePiece *piece = piece_to_lengthen(pieces, file, at, reason);
        if (!piece)
            return false;
        uint64_t stop = min_u64(end, piece->start + largest_piece(pieces, file));
        stop = next_start_in(&pieces->pending, file, at, stop);
        stop = next_start_in(&pieces->fetched, file, at, stop);
        piece->end = stop;
        piece->unread_bytes += stop - at;
        if (reason != WANTED || piece->credit_bytes) {
            piece->credit_bytes += stop - at;
            piece->debt_bytes += stop - at;
            pieces->debt_bytes += stop - at;
        }
        file->streams[piece->stream].position = stop;
        pieces->clock++;
        file->streams[piece->stream].last_used = pieces->clock;
        at = first_missing(pieces, file, stop, end);
    }
    return true;
}

bool pieces_request(Pieces *pieces, RemoteFile *file, uint64_t start, uint64_t end)
{
    const uint64_t missing = first_missing(pieces, file, start - start % BLOCK_BYTES, end);
    if (missing >= end)
        return true;
    return queue_range(pieces, file, start_of_gap(pieces, file, missing), end, WANTED);
}

/* A reader that has announced little gets little, so that a slice stays cheap. */
static uint64_t credit_bytes(const Pieces *pieces)
{
    const uint64_t allowed = (uint64_t)2 * CREDIT_REQUEST_BYTES + pieces->demand_bytes / CREDIT_SHARE;
    return min_u64(allowed - min_u64(allowed, pieces->debt_bytes), size_mul(pieces->demand_bytes, 4));
}

void pieces_request_on_credit(Pieces *pieces, RemoteFile *file, uint64_t start, uint64_t end)
{
    pieces->demand_bytes += end - start;
    /* Scales lie apart from their codes, and must not use up the credit. So the distance depends on the range. */
    const uint64_t distance = max_u64(size_mul(end - start, CREDIT_SHARE), CREDIT_REQUEST_BYTES);
    const uint64_t horizon = min_u64(end + min_u64(distance, pieces_window(pieces->cache) / 2), file->size);
    uint64_t at = first_missing(pieces, file, end - 1, horizon);

    /* A request that has to be made anyway grows for any credit. */
    const RemotePiece *last = find_in(&pieces->pending, file, end - 1);
    const uint64_t growth = min_u64(credit_bytes(pieces), CREDIT_REQUEST_BYTES);
    if (last && last->state == PIECE_QUEUED && last->end == at)
        queue_range(pieces, file, at, at + growth - growth % BLOCK_BYTES, ON_CREDIT);

    /* A request of its own has to be worth it. */
    at = first_missing(pieces, file, at, horizon);
    while (at < horizon && credit_bytes(pieces) >= CREDIT_REQUEST_BYTES) {
        const uint64_t bytes = round_up(max_u64(credit_bytes(pieces) / 3, CREDIT_REQUEST_BYTES), BLOCK_BYTES);
        const uint64_t stop = at + min_u64(bytes, largest_piece(pieces, file));
        queue_range(pieces, file, at, stop, ALONE_ON_CREDIT);
        at = first_missing(pieces, file, stop, horizon);
    }
}

void pieces_settle(Pieces *pieces, RemotePiece *piece, const Error *error)
{
    TAILQ_REMOVE(&pieces->pending, piece, link);
    if (!error) {
        piece->state = PIECE_FETCHED;
        TAILQ_INSERT_TAIL(&pieces->fetched, piece, link);
        return;
    }
    piece->state = PIECE_FAILED;
    pieces->debt_bytes -= piece->debt_bytes;
    piece->error = malloc(sizeof *error);
    if (piece->error)
        *piece->error = *error;
}

/* Padding and unused arrays are never read, so a piece is spent once nearly all of it has been read. */
static bool is_spent(const RemotePiece *piece)
{
    return piece->unread_bytes <= size_of(piece) / 16;
}

/* One window of spent pieces stays, for a second pass. Past that, a scan reuses their memory and leaves the rest of the
 * cache alone. */
static void drop_stale_pieces(Pieces *pieces)
{
    uint64_t spent_bytes = 0;
    size_t count = 0;
    for (RemotePiece *piece = TAILQ_LAST(&pieces->fetched, PieceList), *older; piece; piece = older) {
        older = TAILQ_PREV(piece, PieceList, link);
        count++;
        if (is_spent(piece))
            spent_bytes += size_of(piece);
        const bool is_stale = is_spent(piece) && spent_bytes > pieces_window(pieces->cache);
        if (!piece->users && (is_stale || count > MAX_FETCHED_PIECES))
            pieces_drop(pieces, piece);
    }
}

void pieces_note_read(Pieces *pieces, RemotePiece *piece, uint64_t start, uint64_t end)
{
    const uint64_t credit_start = max_u64(piece->end - piece->credit_bytes, start);
    const uint64_t repaid = min_u64(end - min_u64(end, credit_start), piece->debt_bytes);
    piece->debt_bytes -= repaid;
    pieces->debt_bytes -= repaid;

    const bool is_first_read = piece->unread_bytes == size_of(piece);
    piece->unread_bytes -= min_u64(end - start, piece->unread_bytes);
    pieces->read_bytes += end - start;
    TAILQ_REMOVE(&pieces->fetched, piece, link);
    TAILQ_INSERT_TAIL(&pieces->fetched, piece, link);
    if (is_first_read)
        drop_stale_pieces(pieces);
}
