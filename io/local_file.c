#include "io/local_file.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "base/arith.h"
#include "base/fork.h"
#include "base/scope.h"
#include "io/linux.h"

typedef struct {
    Source source;
    int fd;
    pthread_mutex_t *lock;
    struct timespec ctime;
    uint64_t identity;
    bool has_changed;
} FileSource;

static bool is_same_time(struct timespec a, struct timespec b)
{
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

/* Covers what moves a file's ctime but leaves its bytes: links and renames. A new mode or owner is no such excuse,
 * since `cp -p` over the file brings those along with new bytes and the old mtime. */
static uint64_t file_identity(int fd, const struct stat *st)
{
    char path[PATH_MAX];
    Error ignored;
    return XXH64(path, linux_real_path(fd, path, &ignored) ? strlen(path) : 0, st->st_nlink);
}

/* A write stamps the file before it changes the bytes, so a check after each read sees every mix of old and new.
 * The ctime catches a writer that puts the mtime back. */
static bool check_unchanged(FileSource *file, Error *err)
{
    struct stat st;
    if (fstat(file->fd, &st))
        return fail_errno_in(err, errno, "%s", file->source.path);

    pthread_mutex_lock(file->lock);
    file->has_changed |= (uint64_t)st.st_size != file->source.size || !is_same_time(st.st_mtim, file->source.mtime);
    /* Looks again under the lock, since another thread may have seen a later state. */
    if (!is_same_time(st.st_ctim, file->ctime) && !fstat(file->fd, &st) && !is_same_time(st.st_ctim, file->ctime)) {
        const uint64_t identity = file_identity(file->fd, &st);
        file->has_changed |= identity == file->identity;
        file->identity = identity;
        file->ctime = st.st_ctim;
    }
    const bool has_changed = file->has_changed;
    pthread_mutex_unlock(file->lock);

    if (!has_changed)
        return true;
    if ((uint64_t)st.st_size < file->source.size)
        error_set(err, ERROR_IO, "the file shrank from %" PRIu64 " to %" PRIu64 " bytes", file->source.size,
                  (uint64_t)st.st_size);
    else
        error_set(err, ERROR_IO, "the file changed");
    error_classify(err, ESTALE);
    return fail_more(err, " while in use; open the model again");
}

static bool read_file(const Source *source, uint64_t offset, void *out, size_t bytes, Error *err)
{
    FileSource *file = (FileSource *)source;
    for (size_t done = 0; done < bytes;) {
        const ssize_t got = pread(file->fd, (char *)out + done, bytes - done, (off_t)(offset + done));
        if (got < 0 && errno != EINTR)
            return fail_errno_in(err, errno, "%s: reading at byte %" PRIu64 "", source->path, offset + done);
        if (got == 0)
            return check_unchanged(file, err) &&
                   fail_file(err, ERROR_DAMAGED, "%s: the file ends at byte %" PRIu64 "; expected %" PRIu64,
                             source->path, offset + done, source->size);
        done += got > 0 ? (size_t)got : 0;
    }
    source->tenant->source_bytes_read += bytes;
    return check_unchanged(file, err);
}

static void close_file(void *file)
{
    close(((FileSource *)file)->fd);
}

Source *local_file_adopt(Tenant *tenant, int fd, const char *path, Arena *arena, Error *err)
{
    AUTO_CLOSE int owned = fd;
    struct stat st;
    if (fstat(fd, &st))
        return as_null(fail_errno(err, errno));
    pthread_mutex_t *lock = fork_safe_mutex(arena, err);
    FileSource *file = lock ? arena_new(arena, FileSource, err) : NULL;
    if (!file)
        return NULL;
    *file = (FileSource){
        .source = {path, (uint64_t)st.st_size, st.st_mtim, tenant, read_file},
        .fd = scope_take_fd(&owned),
        .lock = lock,
        .ctime = st.st_ctim,
        .identity = file_identity(fd, &st),
    };
    return arena_adopt(arena, file, close_file, err);
}
