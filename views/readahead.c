#include "views/readahead.h"

#include <stdlib.h>

#include "cache/workers.h"

enum {
    STREAMS = 64,
    SHORTEST_STREAM = 512 << 10, /* a page fault reads 128 KiB around it; a few that touch are chance */
    REORDERING = 256 << 10,      /* the kernel has several reads in flight, and threads pick them up in any order */
    LARGEST_JOB = 2 << 20,
    SMALLEST_JOB = 128 << 10,
    PUSH_GAP = 1 << 20, /* left to the reader, so that a push rarely meets the pages that it has locked */
    PUSH_WINDOW = 32 << 20,
    MAX_PUSHERS = 4,
};

/* Positions count in the list of extents that a folder's files share. */
typedef struct {
    const Extents *extents;
    uint64_t start, next; /* what has been read */
    uint64_t ahead;       /* jobs cover up to here */
    uint64_t last_used;
    bool crosses_files;
} Stream;

typedef struct {
    Stream *stream;
    const Node *node; /* to push to, or NULL */
    const Extents *extents;
    uint64_t start, end;
    BlobUse use;
} Job;

struct Readahead {
    Runtime *runtime;
    Push *push;
    void *context;
    Workers *workers;
    pthread_mutex_t lock;
    Stream streams[STREAMS];
    uint64_t clock;
};

typedef struct {
    const Readahead *readahead;
    const Node *node;
    uint64_t offset;
} PushState;

static bool push_pieces(void *context, const struct iovec *pieces, int count, size_t bytes, Error *err)
{
    PushState *state = context;
    const Readahead *readahead = state->readahead;
    state->offset += bytes;
    return readahead->push(readahead->context, state->node, state->offset - bytes, pieces, count) ||
           fail(err, "the push was refused");
}

/* A failure here is dropped: the read that needs those bytes meets it again, and reports it. */
static void run_job(void *context, const void *data)
{
    Readahead *readahead = context;
    Job job = *(const Job *)data;
    pthread_mutex_lock(&readahead->lock);
    /* The reader may have got here first. */
    if (job.stream->extents == job.extents && job.stream->start <= job.start)
        job.start = max_u64(job.start, job.stream->next + (job.node ? REORDERING : 0));
    pthread_mutex_unlock(&readahead->lock);
    if (job.start >= job.end)
        return;

    Error ignored;
    PushState state = {readahead, job.node, job.node ? job.start - job.node->file.start : 0};
    const Consumer consumer = {job.use, job.node ? push_pieces : NULL, &state, .may_wait_for_reads = job.node != NULL};
    extents_read(readahead->runtime, job.extents, job.start, job.end - job.start, &consumer, &ignored);
}

Readahead *readahead_start(Runtime *runtime, Push *push, void *context, Error *err)
{
    Readahead *readahead = malloc(sizeof *readahead);
    if (!readahead)
        return fail_null(err, "out of memory");
    *readahead = (Readahead){runtime, push, context, .lock = PTHREAD_MUTEX_INITIALIZER};
    readahead->workers = workers_start(runtime->options->threads, sizeof(Job), run_job, readahead, err);
    if (readahead->workers)
        return readahead;
    free(readahead);
    return NULL;
}

/* The stream that the read continues, or else the stalest one, started afresh. */
static Stream *find_stream(Readahead *readahead, const File *file, uint64_t position)
{
    Stream *stalest = readahead->streams;
    for (Stream *stream = readahead->streams; stream < readahead->streams + STREAMS; stream++) {
        /* Pushed pages are read without our knowing. */
        const uint64_t reach = readahead->push ? max_u64(stream->next, stream->ahead) : stream->next;
        const uint64_t slack = stream->next - stream->start >= REORDERING ? REORDERING : 0;
        if (stream->extents == file->extents && position + slack >= stream->next && position <= reach + slack)
            return stream;
        if (stream->last_used < stalest->last_used)
            stalest = stream;
    }
    *stalest = (Stream){file->extents, position, position, position};
    return stalest;
}

static unsigned count_active(const Readahead *readahead)
{
    unsigned active = 0;
    for (const Stream *stream = readahead->streams; stream < readahead->streams + STREAMS; stream++)
        active += stream->next - stream->start >= SHORTEST_STREAM && stream->last_used + 4 * STREAMS > readahead->clock;
    return active;
}

static void offer_jobs(Readahead *readahead, Stream *stream, const Node *node, BlobUse use)
{
    /* The streams share an eighth of the cache, and none looks further ahead than it has come. */
    const uint64_t share = cache_capacity(readahead->runtime->cache) / 8 / count_active(readahead);
    const uint64_t widest = readahead->push
                                ? PUSH_WINDOW
                                : min_u64(share, (readahead->runtime->options->threads + 2) * (uint64_t)LARGEST_JOB);
    const uint64_t window = min_u64(stream->next - stream->start, widest) + (readahead->push ? PUSH_GAP : 0);
    const uint64_t step = min_u64(min_u64(window, share) / 2, LARGEST_JOB) / SMALLEST_JOB * SMALLEST_JOB;
    const uint64_t file_end = node->file.start + node->file.size;
    const uint64_t limit = stream->crosses_files ? stream->extents->bytes : file_end;

    stream->ahead = max_u64(stream->ahead, stream->next + (readahead->push ? PUSH_GAP : 0));
    while (step && stream->ahead < limit && stream->ahead + step <= stream->next + window) {
        /* The kernel takes pushes only for a file that it knows, so the next file's pages just go to the cache. */
        const bool pushes = readahead->push && stream->ahead < file_end;
        if (readahead->push && !pushes && stream->ahead + step > file_end + min_u64(share, LARGEST_JOB))
            break;
        const Job job = {stream,
                         pushes ? node : NULL,
                         stream->extents,
                         stream->ahead,
                         min_u64(stream->ahead + step, pushes ? file_end : limit),
                         use};
        if (!workers_offer(readahead->workers, &job))
            break;
        stream->ahead = job.end;
    }
}

BlobUse readahead_observe(Readahead *readahead, const Node *node, uint64_t offset, uint64_t bytes)
{
    const uint64_t position = node->file.start + offset;
    pthread_mutex_lock(&readahead->lock);
    Stream *stream = find_stream(readahead, &node->file, position);
    if (stream->start < node->file.start && stream->next <= node->file.start) {
        stream->crosses_files = true;
        stream->ahead = readahead->push ? position : stream->ahead;
    }
    stream->next = max_u64(stream->next, position + bytes);
    stream->last_used = ++readahead->clock;
    const bool is_sequential = stream->next - stream->start >= SHORTEST_STREAM && position > stream->start;
    const BlobUse use = is_sequential ? BLOB_SCANNED : BLOB_REUSED;
    if (is_sequential)
        offer_jobs(readahead, stream, node, use);
    pthread_mutex_unlock(&readahead->lock);
    return use;
}

void readahead_stop(Readahead *readahead)
{
    workers_stop(readahead->workers);
}

void readahead_free(Readahead *readahead)
{
    workers_free(readahead->workers);
    free(readahead);
}
