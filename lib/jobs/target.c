#include "lib/jobs/target.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/figure.h"
#include "base/output_file.h"
#include "base/scope.h"
#include "base/text.h"
#include "io/linux.h"
#include "lib/jobs/staging.h"

typedef struct {
    Target target;
    Arena *arena;
    List folders, made_folders; /* all that the export uses, and those that were not there */
    int lock_fd;
} LocalTarget;

typedef struct {
    TargetFile file;
    Staged *staged;
    uint64_t position;
} LocalFile;

static const char *path_of(const Target *target, const char *name, Arena *arena, Error *err)
{
    return strcmp(name, ".") ? text_join_path(arena, target->path, name, err) : target->path;
}

static void close_listing(DIR **listing)
{
    if (*listing)
        closedir(*listing);
}

static bool list_folder(Target *target, const char *folder, VisitEntry *visit, void *context, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    const char *path = path_of(target, folder, &scratch, err);
    if (!path)
        return false;
    staging_sweep(path);
    __attribute__((cleanup(close_listing))) DIR *listing = opendir(path);
    if (!listing)
        return fail_errno_in(err, errno, "%s", path);
    for (const struct dirent *entry = readdir(listing); entry; entry = readdir(listing)) {
        if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, "..") || !strcmp(entry->d_name, "lost+found"))
            continue;
        struct stat st;
        const bool is_folder = !fstatat(dirfd(listing), entry->d_name, &st, AT_SYMLINK_NOFOLLOW) && S_ISDIR(st.st_mode);
        const char *name = text_join_path(&scratch, folder, entry->d_name, err);
        if (!name || !visit(context, name, is_folder, err))
            return false;
        if (is_folder && !list_folder(target, name, visit, context, err))
            return false;
    }
    return true;
}

static bool list(Target *target, VisitEntry *visit, void *context, Error *err)
{
    return list_folder(target, ".", visit, context, err);
}

static bool size_of(Target *target, const char *name, uint64_t *size, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    const char *path = path_of(target, name, &scratch, err);
    struct stat st;
    *size = NO_SUCH_FILE;
    if (!path)
        return false;
    if (lstat(path, &st))
        return errno == ENOENT || fail_errno_in(err, errno, "%s", path);
    if (S_ISREG(st.st_mode))
        *size = (uint64_t)st.st_size;
    return true;
}

static int open_file(const Target *target, const char *name, int access, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    const char *path = path_of(target, name, &scratch, err);
    if (!path)
        return -1;
    const int fd = open(path, access | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        (void)fail_errno_in(err, errno, "%s", path);
    return fd;
}

static bool read_file(Target *target, const char *name, void *out, size_t size, Error *err)
{
    AUTO_CLOSE const int fd = open_file(target, name, O_RDONLY, err);
    if (fd < 0)
        return false;
    return read(fd, out, size) >= 0 || fail_errno_in(err, errno, "%s/%s", target->path, name);
}

static TargetFile *create(Target *target, const char *name, Arena *arena, Error *err)
{
    const char *path = path_of(target, name, arena, err);
    if (!path)
        return NULL;
    LocalFile *file = arena_new(arena, LocalFile, err);
    if (!file)
        return NULL;
    file->staged = staging_create(path, arena, err);
    if (!file->staged)
        return NULL;
    /* A file on FUSE may be an upload, which cannot seek. */
    file->file.can_seek = !linux_is_on_fuse(file->staged->fd);
    return &file->file;
}

static bool write_file(TargetFile *written, uint64_t offset, const void *bytes, size_t size, Error *err)
{
    LocalFile *file = (LocalFile *)written;
    const Staged *staged = file->staged;
    if (offset != file->position && lseek(staged->fd, (off_t)offset, SEEK_SET) < 0)
        return fail_errno_in(err, errno, "%s", staged->path);
    file->position = offset + size;
    return output_write(staged->fd, bytes, size, err) || fail_in_file(err, "%s", staged->path);
}

static bool commit(TargetFile *file, Error *err)
{
    return staging_commit(((LocalFile *)file)->staged, err);
}

static bool remove_file(Target *target, const char *name, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    const char *path = path_of(target, name, &scratch, err);
    if (!path)
        return false;
    return unlink(path) == 0 || fail_errno_in(err, errno, "%s", path);
}

static bool make_folder(Target *target, const char *name, Error *err)
{
    LocalTarget *local = (LocalTarget *)target;
    const char *path = path_of(target, name, local->arena, err);
    if (!list_push(&local->folders, local->arena, path, err))
        return false;
    staging_sweep(path);
    return staging_make_folders(path, &local->made_folders, local->arena, err);
}

static bool check_room(Target *target, uint64_t bytes, Error *err)
{
    AUTO_CLOSE const int folder = open(target->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    const uint64_t free_bytes = output_free_bytes(folder, false);
    if (bytes <= free_bytes)
        return true;
    error_set_errno(err, ENOSPC);
    error_append(err, ": the checkpoint needs %s, and %s are free", figure_bytes(bytes).text,
                 figure_bytes(free_bytes).text);
    return fail_in_file(err, "%s", target->path);
}

static void unlock(void *context)
{
    LocalTarget *local = context;
    AUTO_CLOSE const int fd = scope_take_fd(&local->lock_fd);
    /* A forked child shares the lock, which closing alone would leave to it. */
    if (fd >= 0)
        flock(fd, LOCK_UN);
}

static bool lock(Target *target, const char *name, Error *err)
{
    LocalTarget *local = (LocalTarget *)target;
    unlock(local);
    /* NFS gives an exclusive lock only to a writer. */
    local->lock_fd = open_file(target, name, O_RDWR, err);
    if (local->lock_fd < 0)
        return false;
    if (flock(local->lock_fd, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK)
        return fail_file(err, ERROR_MISUSE, "%s: another export is writing there", target->path);
    return true;
}

static void release(Target *target)
{
    LocalTarget *local = (LocalTarget *)target;
    unlock(local);
    list_each (const char, folder, &local->folders)
        staging_sweep(folder);
    staging_remove_folders(&local->made_folders);
}

Target *target_in_filesystem(const char *path, Arena *arena, Error *err)
{
    const LocalTarget description = {
        .target =
            {
                .path = path,
                .list = list,
                .size = size_of,
                .read = read_file,
                .create = create,
                .write = write_file,
                .commit = commit,
                .remove = remove_file,
                .make_folder = make_folder,
                .check_room = check_room,
                .lock = lock,
                .release = release,
            },
        .arena = arena,
        .lock_fd = -1,
    };
    LocalTarget *local = arena_copy(arena, &description, sizeof description, err);
    if (!local || !arena_adopt(arena, local, unlock, err))
        return NULL;
    return &local->target;
}
