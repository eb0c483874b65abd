#include "lib/jobs/staging.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "base/scope.h"
#include "base/text.h"

#define HIDDEN_PREFIX ".qfs-partial-"

bool staging_is_hidden(const char *path)
{
    return text_starts_with(text_after_last(path, '/'), HIDDEN_PREFIX);
}

void staging_sweep(const char *folder)
{
    DIR *listing = opendir(folder);
    if (!listing)
        return;
    for (const struct dirent *entry = readdir(listing); entry; entry = readdir(listing)) {
        if (!staging_is_hidden(entry->d_name))
            continue;
        AUTO_CLOSE const int fd = openat(dirfd(listing), entry->d_name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
        if (fd >= 0 && !flock(fd, LOCK_SH | LOCK_NB))
            unlinkat(dirfd(listing), entry->d_name, 0);
    }
    closedir(listing);
}

const char *staging_folder_of(const char *path, Arena *arena, Error *err)
{
    char *copy = arena_printf(arena, err, "%s", path);
    return copy ? dirname(copy) : NULL;
}

static void discard(void *context)
{
    Staged *staged = context;
    if (staged->hidden_path)
        unlink(staged->hidden_path);
    scope_close(&staged->fd);
    scope_close(&staged->lock_fd);
}

/* The name is random, since the workers of a cluster may share a folder and a process id. */
static const char *make_hidden_path(const char *path, Arena *arena, Error *err)
{
    uint64_t number;
    if (getrandom(&number, sizeof number, 0) < 0)
        return as_null(fail_errno_in(err, errno, "%s", path));
    const char *slash = strrchr(path, '/');
    const int folder_length = slash ? (int)(slash + 1 - path) : 0;
    return arena_printf(arena, err, "%.*s" HIDDEN_PREFIX "%016" PRIx64, folder_length, path, number);
}

static bool fail_as_existing(const char *path, Error *err)
{
    return fail_file(err, ERROR_MISUSE, "%s exists already; qfs overwrites nothing", path);
}

Staged *staging_create(const char *path, Arena *arena, Error *err)
{
    struct stat st;
    if (!lstat(path, &st))
        return as_null(fail_as_existing(path, err));
    const char *hidden_path = make_hidden_path(path, arena, err);
    if (!hidden_path)
        return NULL;
    const Staged empty = {.fd = -1, .lock_fd = -1, .path = path};
    Staged *staged = arena_copy(arena, &empty, sizeof empty, err);
    if (!staged || !arena_adopt(arena, staged, discard, err))
        return NULL;

    staged->fd = open(hidden_path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (staged->fd < 0)
        return as_null(fail_errno_in(err, errno, "%s", path));
    staged->hidden_path = hidden_path;
    /* A failure to lock is harmless: on a filesystem without locks, staging_sweep() removes nothing. */
    flock(staged->fd, LOCK_EX);
    staged->lock_fd = fcntl(staged->fd, F_DUPFD_CLOEXEC, 0);
    return staged->lock_fd >= 0 ? staged : as_null(fail_errno_in(err, errno, "%s", path));
}

/* NFS cannot rename without replacing, but it can link. */
static bool rename_without_replacing(const char *from, const char *to)
{
    if (!renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_NOREPLACE))
        return true;
    if (errno != EINVAL)
        return false;
    return link(from, to) == 0 && unlink(from) == 0;
}

/* Some filesystems cannot sync a folder, and a folder may be writable but not readable. */
static bool sync_folder_of(const char *path, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    const char *folder = staging_folder_of(path, &scratch, err);
    if (!folder)
        return false;
    AUTO_CLOSE const int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0 && fsync(fd) == 0)
        return true;
    if (errno == EINVAL || errno == EACCES)
        return true;
    return fail_errno_in(err, errno, "%s", folder);
}

bool staging_commit(Staged *staged, Error *err)
{
    /* A filesystem that uploads a file may report a failure only as it is closed. */
    if (fsync(staged->fd) || close(scope_take_fd(&staged->fd)))
        return fail_errno_in(err, errno, "%s", staged->path);
    if (!rename_without_replacing(staged->hidden_path, staged->path))
        return errno == EEXIST ? fail_as_existing(staged->path, err) : fail_errno_in(err, errno, "%s", staged->path);
    staged->hidden_path = NULL;
    close(scope_take_fd(&staged->lock_fd));
    return sync_folder_of(staged->path, err);
}

bool staging_make_folders(const char *path, List *made, Arena *arena, Error *err)
{
    if (!access(path, F_OK))
        return true;
    if (errno != ENOENT)
        return fail_errno_in(err, errno, "%s", path);
    const char *parent = staging_folder_of(path, arena, err);
    if (!parent)
        return false;
    if (strcmp(parent, path) != 0 && !staging_make_folders(parent, made, arena, err))
        return false;
    if (mkdir(path, 0777))
        return errno == EEXIST || fail_errno_in(err, errno, "%s", path);
    return list_push(made, arena, path, err) && sync_folder_of(path, err);
}

void staging_remove_folders(const List *made)
{
    for (size_t i = made->count; i > 0; i--)
        rmdir(made->items[i - 1]);
}
