/* A file as the scheduler sees it, with what its storage costs. */
#pragma once

#include <stddef.h>

#include "base/error.h"

typedef struct Scheduler Scheduler;

/* A storage describes what its requests cost with this. */
typedef struct {
    uint64_t request_bytes; /* a longer request gains nothing */
    unsigned requests;      /* that one file may have at a time; 1 if the storage is not thread-safe */
    /* Not 0 if each of those requests belongs to a stream, which is costly to move: up to this many bytes are better
     * read than jumped over. There are MAX_STREAMS streams at most. */
    uint64_t gap_bytes;
} StorageCost;

enum { MAX_STREAMS = 4 };

/* A storage fills the first group of fields, and leaves the rest zero. */
typedef struct {
    Scheduler *scheduler;
    StorageCost cost;
    uint64_t size;
    void *context;
    /* Makes one request, on any thread. The requests of a stream come one at a time. */
    bool (*fetch)(void *context, unsigned stream, uint64_t offset, void *out, size_t bytes, Error *err);
    /* Makes the requests under way fail soon. Without it, nothing is fetched that nobody has announced, since closing
     * the file would have to wait for that. */
    void (*cancel)(void *context);

    uint64_t version; /* counts the calls of scheduler_invalidate() */
    struct {
        uint64_t position;  /* where its latest request ends */
        uint64_t last_used; /* 0 until its first request */
    } streams[MAX_STREAMS];
} RemoteFile;
