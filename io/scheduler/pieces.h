/* The scheduler's record of what has been requested, and its choice of requests. The caller holds its lock. */
#pragma once

#include <sys/queue.h>

#include "cache/cache.h"
#include "io/scheduler/remote_file.h"

typedef enum { PIECE_QUEUED, PIECE_RUNNING, PIECE_FETCHED, PIECE_FAILED } PieceState;

/* A range of a file that one request fetches into one blob. A file's pieces do not overlap. */
typedef struct RemotePiece {
    RemoteFile *file;
    uint64_t version; /* of the file */
    uint64_t start, end;
    uint64_t unread_bytes;
    uint64_t credit_bytes; /* at its end: those that nobody had announced */
    uint64_t debt_bytes;   /* those of them that are still unread */
    unsigned stream;
    PieceState state;
    BlobKey key;
    unsigned users; /* the thread that fetches it, and those that wait for it or copy from it */
    Blob *blob;     /* pinned, once it is fetched and while it has users; otherwise the cache may evict it */
    Error *error;   /* of a failed one, if there was memory for that */
    TAILQ_ENTRY(RemotePiece) link;
} RemotePiece;

typedef TAILQ_HEAD(PieceList, RemotePiece) PieceList;

typedef struct {
    Cache *cache;
    uint64_t owner;
    PieceList pending; /* queued or running, in the order in which they were requested */
    PieceList fetched; /* the least recently read first */
    uint64_t clock;
    uint64_t read_bytes;
    uint64_t demand_bytes; /* announced by readers that may go on */
    uint64_t debt_bytes;   /* fetched on credit and never read */
} Pieces;

/* Gives the most bytes that may be on their way, or waiting to be read. */
uint64_t pieces_window(const Cache *cache);
/* Finds the piece that has this byte or will have it, or returns NULL. */
RemotePiece *pieces_find(Pieces *pieces, const RemoteFile *file, uint64_t position);
/* Queues pieces for whatever part of the range has none. Returns false if there is no memory. */
bool pieces_request(Pieces *pieces, RemoteFile *file, uint64_t start, uint64_t end);
/* Queues pieces for what follows an announced range, as far as there is credit. */
void pieces_request_on_credit(Pieces *pieces, RemoteFile *file, uint64_t start, uint64_t end);
/* Records how a running piece has ended. `error` is NULL if it was fetched. A failed piece is in neither list. */
void pieces_settle(Pieces *pieces, RemotePiece *piece, const Error *error);
/* Records a read from a fetched piece, and lets the cache reuse the memory of spent ones. */
void pieces_note_read(Pieces *pieces, RemotePiece *piece, uint64_t start, uint64_t end);
/* Frees a piece that is queued or fetched, and has no users. */
void pieces_drop(Pieces *pieces, RemotePiece *piece);
