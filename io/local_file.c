#include "io/local_file.h"

#include <errno.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "base/arith.h"
#include "base/clock.h"
#include "base/fork.h"
#include "base/scope.h"
#include "io/change_detector.h"
#include "io/linux.h"

enum { PROBE_BYTES = 512, MOST_ATTEMPTS = 3 };

typedef struct {
    Source source;
    int fd;
    RemoteFile on_fuse;    /* used if the source is remote */
    pthread_mutex_t *lock; /* for what follows */
    struct timespec ctime;
    _Atomic uint64_t ctime_moves; /* how often the ctime has moved */
    ChangeDetector detector;
    bool has_changed;
} FileSource;

static bool is_same_time(struct timespec a, struct timespec b)
{
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

static bool fail_as_changed(const FileSource *file, Error *err)
{
    struct stat st;
    if (!fstat(file->fd, &st) && (uint64_t)st.st_size < file->source.size)
        error_set(err, ERROR_IO, "the file shrank from %" PRIu64 " to %" PRIu64 " bytes", file->source.size,
                  (uint64_t)st.st_size);
    else
        error_set(err, ERROR_IO, "the file changed");
    error_classify(err, ESTALE);
    return fail_more(err, " while in use; open the model again");
}

static bool has_same_size_and_mtime(const FileSource *file, const struct stat *st)
{
    return (uint64_t)st->st_size == file->source.size && is_same_time(st->st_mtim, file->source.mtime);
}

static bool read_descriptor(void *context, unsigned stream, uint64_t offset, void *out, size_t bytes, Error *err)
{
    const FileSource *file = context;
    const Source *source = &file->source;
    for (size_t done = 0; done < bytes;) {
        const ssize_t got = fuse_streams_read(source->open_state->fuse_streams, file->fd, stream, (char *)out + done,
                                              bytes - done, offset + done);
        if (got > 0) {
            done += (size_t)got;
            continue;
        }
        if (got < 0 && errno == EINTR)
            continue;
        if (got < 0)
            return fail_errno_in(err, errno, "%s: reading at byte %" PRIu64, source->path, offset + done);
        struct stat st;
        if (!fstat(file->fd, &st) && !has_same_size_and_mtime(file, &st))
            return fail_as_changed(file, err);
        return fail_file(err, ERROR_DAMAGED, "%s: the file ends at byte %" PRIu64 "; expected %" PRIu64, source->path,
                         offset + done, source->size);
    }
    return true;
}

static bool read_all(void *context, uint64_t offset, void *out, size_t bytes, Error *err)
{
    FileSource *file = context;
    if (file->source.is_remote) {
        if (!scheduler_read(&file->on_fuse, offset, out, bytes, err))
            return false;
    } else {
        const double start = clock_seconds();
        if (!read_descriptor(file, 0, offset, out, bytes, err))
            return false;
        source_note_read_time(&file->source, bytes, clock_seconds() - start);
    }
    file->source.open_state->source_bytes_read += bytes;
    return true;
}

static void announce(const Source *source, uint64_t offset, uint64_t bytes, bool may_go_on)
{
    scheduler_announce(&((FileSource *)source)->on_fuse, offset, bytes, may_go_on);
}

/* The caller holds the lock. This calls fstat() again, since another thread may have seen a later state. */
static bool examine_new_ctime(FileSource *file, Error *err)
{
    struct stat st;
    bool is_same = true;
    if (fstat(file->fd, &st))
        return fail_errno_in(err, errno, "%s", file->source.path);
    if (is_same_time(st.st_ctim, file->ctime))
        return true;
    if (file->source.is_remote)
        scheduler_invalidate(&file->on_fuse);
    if (!change_detector_compare(&file->detector, read_all, file, &is_same, err))
        return false;
    file->has_changed |= !is_same || !has_same_size_and_mtime(file, &st);
    file->ctime_moves++;
    file->ctime = st.st_ctim;
    return true;
}

static bool read_each(FileSource *file, SpacedRanges *ranges, Error *err)
{
    for (size_t i = 0; i < ranges->count; i++) {
        if (!read_all(file, ranges->offset + i * ranges->stride, ranges->out + i * ranges->pitch, ranges->bytes, err))
            return false;
        if (source_is_slow(&file->source))
            ranges->count = i + 1;
    }
    return true;
}

/* Sets `has_changed` if the file's content is no longer what it was. The caller holds the lock. */
static bool look_for_change(FileSource *file, const struct stat *st, Error *err)
{
    if (!has_same_size_and_mtime(file, st))
        file->has_changed = true;
    if (file->has_changed || is_same_time(st->st_ctim, file->ctime))
        return true;
    return examine_new_ctime(file, err);
}

/* The caller holds the lock. */
static void note_ranges(FileSource *file, const SpacedRanges *ranges)
{
    for (size_t i = 0; i < ranges->count; i++)
        change_detector_note(&file->detector, ranges->offset + i * ranges->stride, ranges->out + i * ranges->pitch,
                             ranges->bytes);
}

/* A write stamps the file before it changes the bytes, so a check after the reads sees every mix of old and new. A
 * writer may have put the mtime back by then; if the ctime has moved, a read may be torn, and all are made again. */
static bool read_spaced(const Source *source, SpacedRanges *ranges, Error *err)
{
    FileSource *file = (FileSource *)source;
    for (int attempt = 1;; attempt++) {
        const uint64_t moves_before = file->ctime_moves;
        struct stat st;
        if (!read_each(file, ranges, err))
            return false;
        if (fstat(file->fd, &st))
            return fail_errno_in(err, errno, "%s", source->path);

        pthread_mutex_lock(file->lock);
        const bool is_examined = look_for_change(file, &st, err);
        const bool has_changed = file->has_changed;
        const bool is_final = file->ctime_moves == moves_before || attempt == MOST_ATTEMPTS;
        if (is_examined && !has_changed && is_final)
            note_ranges(file, ranges);
        pthread_mutex_unlock(file->lock);

        if (!is_examined)
            return false;
        if (has_changed)
            return fail_as_changed(file, err);
        if (is_final)
            return true;
    }
}

static bool read_file(const Source *source, uint64_t offset, void *out, size_t bytes, Error *err)
{
    return read_spaced(source, &(SpacedRanges){.offset = offset, .bytes = bytes, .count = 1, .out = out}, err);
}

/* Another model of the same shape has the same header, and a shard may be overwritten before its weights are read. So
 * the end and the middle are read now, for the change detector and for the stamp. On remote storage each such read
 * would fetch megabytes. */
static bool probe(Source *source, Error *err)
{
    if (source->is_remote || !source->size)
        return true;
    char bytes[PROBE_BYTES];
    const size_t size = min_u64(source->size, PROBE_BYTES);
    const uint64_t offsets[] = {source->size - size, (source->size - size) / 2};
    const size_t samples = source->size > size ? COUNT_OF(offsets) : 1;
    for (size_t i = 0; i < samples; i++) {
        if (!read_file(source, offsets[i], bytes, size, err))
            return false;
        source->stamp = XXH3_64bits_withSeed(bytes, size, source->stamp);
    }
    return true;
}

static void close_file(void *context)
{
    FileSource *file = context;
    change_detector_free(&file->detector);
    if (file->source.is_remote) {
        scheduler_close(&file->on_fuse);
        fuse_streams_forget(file->source.open_state->fuse_streams, file->fd);
    }
    close(file->fd);
}

Source *local_file_adopt(OpenState *open_state, int fd, const char *path, Arena *arena, Error *err)
{
    AUTO_CLOSE int owned = fd;
    struct stat st;
    if (fstat(fd, &st))
        return as_null(fail_errno(err, errno));
    pthread_mutex_t *lock = fork_safe_mutex(arena, err);
    if (!lock)
        return NULL;
    FileSource *file = arena_new(arena, FileSource, err);
    if (!file)
        return NULL;
    const Source source = {
        .path = path,
        .size = (uint64_t)st.st_size,
        .mtime = st.st_mtim,
        .open_state = open_state,
        .read = read_file,
        .is_remote = linux_is_on_fuse(fd),
    };
    *file = (FileSource){
        .source = source,
        .fd = scope_take_fd(&owned),
        .lock = lock,
        .ctime = st.st_ctim,
    };
    if (file->source.is_remote) {
        file->source.announce = announce;
        file->on_fuse = (RemoteFile){
            .scheduler = open_state->scheduler,
            .cost = fuse_cost,
            .size = file->source.size,
            .context = file,
            .fetch = read_descriptor,
        };
    } else {
        file->source.read_spaced = read_spaced;
        file->source.inode = st.st_ino;
    }
    if (!arena_adopt(arena, file, close_file, err))
        return NULL;
    return probe(&file->source, err) ? &file->source : NULL;
}
