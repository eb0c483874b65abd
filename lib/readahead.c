#include "lib/readahead.h"

#include <pthread.h>
#include <stdlib.h>

#include "cache/workers.h"
#include "lib/read.h"

enum {
    STREAMS = 64,
    /* A stream is active until this many reads have gone to other streams. */
    ACTIVE_READS = 4 * STREAMS,
    /* A page fault reads 128 KiB around it, so a few neighbouring reads may be chance and not a stream. */
    SHORTEST_STREAM = 512 << 10,
    /* Past this length, a stream's pages are spent once they are delivered. */
    LONG_SCAN = 16 << 20,
    /* A read may be this far out of place: the kernel has several in flight, and threads pick them up in any order. */
    REORDERING = 2 << 20,
    SMALLEST_JOB = 128 << 10,
    DISTANT_PAGE_INTERVAL = 8 << 20,
    DISTANT_PAGE_LEAD = 64 << 20,
    /* Pushes leave this much to the reader, whose core would otherwise idle or run into the push. */
    PUSH_GAP = 4 << 20,
    PUSH_WINDOW = 32 << 20,
    /* A decode that takes this many nanoseconds for a MiB is slower than the kernel is at carrying the result. */
    COSTLY_DECODE = 450000,
};

/* A stream is a series of reads in sequence. Its positions count in the list of extents that a folder's files share. */
typedef struct {
    const Extents *extents;
    uint64_t start, next; /* the range that has been read */
    uint64_t ahead;       /* jobs cover up to here */
    uint64_t last_used;   /* the value of Readahead.clock at its latest read */
    bool crosses_files;
    bool is_direct;
    atomic_size_t *users;
} Stream;

typedef struct {
    Readahead *readahead; /* set when the job starts */
    Stream *stream;       /* NULL for a job that only maps free memory ahead: see cache_restock() */
    const File *file;     /* the file to push the pages to, or NULL to only cache them */
    const Extents *extents;
    uint64_t start, end;
    BlobUse use;
    atomic_size_t *users;
} Job;

struct Readahead {
    OpenState *open_state;
    Push *push;
    void *context;
    Workers *workers;
    pthread_mutex_t lock;
    Stream streams[STREAMS];
    uint64_t clock; /* the number of reads so far */
};

/* Pushes the start of the job, and takes it off the job. */
static bool push_pieces(void *context, const struct iovec *pieces, int count, size_t bytes, Error *err)
{
    Job *job = context;
    const Readahead *readahead = job->readahead;
    if (!readahead->push(readahead->context, job->file, job->start - job->file->start, pieces, count))
        return fail(err, "the push was refused");
    job->start += bytes;
    return true;
}

/* Returns the position that the job's reader has reached. The stream's slot may have gone to another stream since the
 * job was queued, and then that is 0. */
static uint64_t reader_position(void *context)
{
    const Job *job = context;
    pthread_mutex_lock(&job->readahead->lock);
    const bool is_same_stream = job->stream->extents == job->extents && job->stream->start <= job->start;
    const uint64_t position = is_same_stream ? job->stream->next : 0;
    pthread_mutex_unlock(&job->readahead->lock);
    return position;
}

/* Drops the part of the job that the reader has passed or is within `gap` of. Returns whether any is left. */
static bool trim_job(Job *job, uint64_t gap)
{
    job->start = max_u64(job->start, reader_position(job) + gap);
    return job->start < job->end;
}

static bool is_slow_at(const Extents *extents, uint64_t position)
{
    return file_is_slow(&(File){.extents = extents, .start = position, .size = 1});
}

static void cache_job(Job *job)
{
    if (!trim_job(job, 0))
        return;
    /* The reader has yet to come for these pages, so they cannot be spent. */
    const Consumer consumer = {
        .use = job->use == BLOB_SPENT ? BLOB_AHEAD : job->use,
        .reader_position = reader_position,
        .context = job,
    };
    Error ignored;
    extents_read(job->extents, job->start, job->end - job->start, &consumer, &ignored);
}

static void push_job(Job *job)
{
    const Consumer consumer = {.use = job->use, .consume = push_pieces, .context = job, .may_wait_for_reads = true};
    while (trim_job(job, PUSH_GAP)) {
        const uint64_t bytes = min_u64(job->end - job->start, PUSH_STEP);
        Error ignored;
        if (!extents_read(job->extents, job->start, bytes, &consumer, &ignored))
            return;
    }
}

/* A job drops its failures: the read that needs those bytes fails in the same way, and reports it. */
static void run_job(void *context, const void *data)
{
    Readahead *readahead = context;
    Job job = *(const Job *)data;
    job.readahead = readahead;
    if (!job.stream) {
        cache_restock(readahead->open_state->runtime->cache);
        return;
    }
    /* A push goes in small steps, which must not each wait for a slow source. So its whole range is cached first. */
    if (!job.file || is_slow_at(job.extents, job.start))
        cache_job(&job);
    if (job.file)
        push_job(&job);
    if (job.users)
        --*job.users;
}

static bool offer(Readahead *readahead, Job job)
{
    /* A direct reader sleeps while it is answered. */
    const unsigned busy_cores = job.stream->is_direct ? 1 : 2;
    const bool has_core_to_spare = readahead->open_state->runtime->threads > busy_cores;
    job.users = job.stream->users;
    if (job.users)
        ++*job.users;
    const bool is_taken = workers_offer(readahead->workers, &job, has_core_to_spare);
    if (job.users && !is_taken)
        --*job.users;
    return is_taken;
}

Readahead *readahead_start(OpenState *open_state, Push *push, void *context, Error *err)
{
    Readahead *readahead = malloc(sizeof *readahead);
    if (!readahead)
        return as_null(fail_memory(err));
    *readahead =
        (Readahead){.open_state = open_state, .push = push, .context = context, .lock = PTHREAD_MUTEX_INITIALIZER};
    unsigned threads = open_state->runtime->threads;
    /* Pushers never rest, so they leave the reader a core. */
    if (push && threads > 1)
        threads--;
    readahead->workers = workers_start(threads, sizeof(Job), run_job, readahead, err);
    if (!readahead->workers) {
        free(readahead);
        return NULL;
    }
    return readahead;
}

static uint64_t length_of(const Stream *stream)
{
    return stream->next - stream->start;
}

/* The longer a stream is, the further out of place a read may be and still continue it. So random reads seldom join
 * one. */
static bool continues(const Readahead *readahead, const Stream *stream, uint64_t position)
{
    /* The kernel answers reads of pushed pages itself, so the reader may be as far on as the pushes are. */
    const uint64_t reach = readahead->push ? max_u64(stream->next, stream->ahead) : stream->next;
    const uint64_t slack = length_of(stream) >= SHORTEST_STREAM / 2 ? min_u64(length_of(stream) / 2, REORDERING) : 0;
    return position + slack >= stream->next && position <= reach + slack;
}

/* Returns the latest stream that the read continues. If there is none, a new one replaces the least recently used. */
static Stream *find_stream(Readahead *readahead, const File *file, uint64_t position)
{
    Stream *latest = NULL;
    Stream *stalest = readahead->streams;
    for (Stream *stream = readahead->streams; stream < readahead->streams + STREAMS; stream++) {
        const bool is_continued = stream->extents == file->extents && continues(readahead, stream, position);
        if (is_continued && (!latest || stream->last_used > latest->last_used))
            latest = stream;
        if (stream->last_used < stalest->last_used)
            stalest = stream;
    }
    if (latest)
        return latest;
    *stalest = (Stream){.extents = file->extents, .start = position, .next = position, .ahead = position};
    return stalest;
}

/* The active streams share a quarter of the cache equally. */
static uint64_t share_of_cache(const Readahead *readahead)
{
    unsigned active = 0;
    for (const Stream *stream = readahead->streams; stream < readahead->streams + STREAMS; stream++) {
        if (length_of(stream) >= SHORTEST_STREAM && stream->last_used + ACTIVE_READS > readahead->clock)
            active++;
    }
    return cache_capacity(readahead->open_state->runtime->cache) / 4 / max_u64(active, 1);
}

static uint64_t end_of(const File *file)
{
    return file->start + file->size;
}

/* Only a reader that has gone from one file to the next is expected to do so again. */
static uint64_t limit_of(const Stream *stream, const File *file)
{
    return stream->crosses_files ? stream->extents->bytes : end_of(file);
}

typedef struct {
    uint64_t largest_job, widest_window;
} Limits;

static Limits limits_for(const Readahead *readahead, const Stream *stream, bool is_slow)
{
    const unsigned threads = readahead->open_state->runtime->threads;
    if (readahead->push)
        return (Limits){.largest_job = is_slow ? 4 * MIB : 2 * MIB, .widest_window = PUSH_WINDOW};
    if (is_slow)
        return (Limits){.largest_job = 4 * MIB, .widest_window = (threads + 2) * (4 * MIB)};
    /* A direct reader copies each page soon after its decode, which is cheap only while the CPU has it cached. */
    if (stream->is_direct)
        return (Limits){.largest_job = min_u64((uint64_t)threads * SMALLEST_JOB, MIB), .widest_window = threads * MIB};
    /* Short jobs let a few cores go back and forth between the jobs and the reader. */
    return (Limits){
        .largest_job = min_u64(div_ceil(threads, 2) * SMALLEST_JOB, MIB),
        .widest_window = (threads + 2) * (2 * MIB),
    };
}

static void offer_jobs(Readahead *readahead, Stream *stream, const File *file, BlobUse use, bool is_slow)
{
    const Limits limits = limits_for(readahead, stream, is_slow);
    const uint64_t share = share_of_cache(readahead);
    /* Pushed pages leave our cache at once, so only each job, and not the window, must fit the share. */
    const uint64_t widest = readahead->push ? limits.widest_window : min_u64(share, limits.widest_window);
    /* No stream looks much further ahead than it has come. */
    const uint64_t window = min_u64(length_of(stream) * (is_slow ? 4 : 1), widest);
    const uint64_t longest_job = min_u64(min_u64(window, share) / 2, limits.largest_job);
    const uint64_t step = longest_job / SMALLEST_JOB * SMALLEST_JOB;
    const uint64_t first = stream->next + (readahead->push && !is_slow ? PUSH_GAP : 0);
    /* The kernel takes pushes only for a file that it knows, so pushing stops at this one's end. */
    const uint64_t limit = readahead->push ? end_of(file) : limit_of(stream, file);

    stream->ahead = max_u64(stream->ahead, first);
    while (step && stream->ahead < limit && stream->ahead + step <= first + window) {
        const Job job = {
            .stream = stream,
            .file = readahead->push ? file : NULL,
            .extents = stream->extents,
            .start = stream->ahead,
            .end = min_u64(stream->ahead + step, limit),
            .use = use,
        };
        if (!offer(readahead, job))
            break;
        stream->ahead = job.end;
    }
}

/* Decodes one page far ahead, so that what its neighbours share, such as the strips of a transposed layout, is ready in
 * time. It is skipped on slow storage, where it would cost a seek. */
static void offer_distant_page(Readahead *readahead, Stream *stream, const File *file)
{
    const uint64_t position = stream->next + min_u64(share_of_cache(readahead), DISTANT_PAGE_LEAD);
    if (position >= limit_of(stream, file) || is_slow_at(stream->extents, position))
        return;
    const Job job = {
        .stream = stream, .extents = stream->extents, .start = position, .end = position + 1, .use = BLOB_AHEAD};
    offer(readahead, job);
}

/* With no core to spare, a cheap decode is best left to the thread that replies, whose caches then hold the page. */
static bool is_worthwhile(const Readahead *readahead)
{
    const OpenState *open_state = readahead->open_state;
    return readahead->push || open_state->runtime->threads > 2 || open_state->cpu_nanoseconds_per_mib > COSTLY_DECODE;
}

bool readahead_leaves_a_core(const Readahead *readahead)
{
    const unsigned threads = readahead->open_state->runtime->threads;
    if (readahead->push || threads < 2)
        return false;
    /* Work ahead of a direct reader uses the core that the reader leaves, and that on slow storage mostly sleeps. */
    return threads > 2 || !is_worthwhile(readahead);
}

BlobUse readahead_observe(Readahead *readahead, const File *file, atomic_size_t *users, uint64_t offset, uint64_t bytes,
                          bool is_direct)
{
    const uint64_t position = file->start + offset;
    pthread_mutex_lock(&readahead->lock);
    Stream *stream = find_stream(readahead, file, position);
    const bool enters_file = stream->start < file->start && stream->next <= file->start;
    if (enters_file) {
        stream->crosses_files = true;
        if (readahead->push)
            stream->ahead = position;
    }
    stream->users = users;
    stream->is_direct = is_direct;
    const uint64_t previous = stream->next;
    stream->next = max_u64(stream->next, position + bytes);
    stream->last_used = ++readahead->clock;
    const uint64_t spent_after = min_u64(LONG_SCAN, cache_capacity(readahead->open_state->runtime->cache) / 4);
    const BlobUse use = length_of(stream) > spent_after ? BLOB_SPENT : BLOB_REUSED;
    const bool is_sequential = length_of(stream) >= SHORTEST_STREAM && position > stream->start;
    const bool is_slow = is_sequential && is_slow_at(file->extents, position);
    const bool works_ahead = is_sequential && (is_direct || is_slow || is_worthwhile(readahead));
    if (works_ahead)
        offer_jobs(readahead, stream, file, use, is_slow);
    const bool starts_interval = previous / DISTANT_PAGE_INTERVAL != stream->next / DISTANT_PAGE_INTERVAL;
    if (works_ahead && length_of(stream) > LONG_SCAN && starts_interval)
        offer_distant_page(readahead, stream, file);
    pthread_mutex_unlock(&readahead->lock);
    if (!is_sequential && cache_wants_restock(readahead->open_state->runtime->cache))
        workers_offer(readahead->workers, &(Job){.stream = NULL}, false);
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
