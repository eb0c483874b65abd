#include "cli/staging.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/arith.h"
#include "base/scope.h"
#include "base/text.h"

#define HIDDEN_PREFIX ".qfs-partial-"

typedef struct Staged {
    const char *_Atomic current; /* the name to remove */
    const char *final;           /* NULL for a folder */
    struct Staged *older;
} Staged;

static Staged *_Atomic newest;

/* Safe in a signal handler. */
void staging_abandon(void)
{
    for (const Staged *item = newest; item; item = item->older)
        (item->final ? unlink : rmdir)(item->current);
    newest = NULL;
}

static void abandon_and_die(int number)
{
    staging_abandon();
    signal(number, SIG_DFL);
    raise(number);
}

static bool track(const char *current, const char *final, Arena *arena, Error *err)
{
    static const int fatal_signals[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGPIPE};
    for (size_t i = 0; i < COUNT_OF(fatal_signals); i++) {
        /* nohup's choice stands. */
        if (signal(fatal_signals[i], abandon_and_die) == SIG_IGN && fatal_signals[i] == SIGHUP)
            signal(SIGHUP, SIG_IGN);
    }
    signal(SIGXFSZ, SIG_IGN);
    Staged *item = current ? arena_copy(arena, &(Staged){current, final, newest}, sizeof *item, err) : NULL;
    if (item)
        newest = item;
    return item;
}

void staging_sweep(const char *folder)
{
    DIR *listing = opendir(folder);
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        if (!text_starts_with(entry->d_name, HIDDEN_PREFIX))
            continue;
        AUTO_CLOSE const int fd = openat(dirfd(listing), entry->d_name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
        if (fd >= 0 && !flock(fd, LOCK_SH | LOCK_NB))
            unlinkat(dirfd(listing), entry->d_name, 0);
    }
    if (listing)
        closedir(listing);
}

static void close_lock(void *fd)
{
    scope_close(fd);
}

/* Through a second descriptor, which outlasts the writing. Where there are no locks, nothing is swept either. */
static bool lock(int fd, Arena *arena, Error *err)
{
    int *held = arena_copy(arena, &(int){-1}, sizeof *held, err);
    if (!held || !arena_adopt(arena, held, close_lock, err))
        return false;
    flock(fd, LOCK_EX);
    return (*held = fcntl(fd, F_DUPFD_CLOEXEC, 0)) >= 0 || fail_errno(err, errno);
}

int staging_create(const char *path, Arena *arena, Error *err)
{
    static unsigned serial;
    struct stat st;
    if (!lstat(path, &st)) {
        error_set(err, ERROR_DAMAGED, "%s exists already; qfs overwrites nothing", path);
        return -1;
    }
    const char *slash = strrchr(path, '/');
    const char *hidden = arena_printf(arena, err, "%.*s" HIDDEN_PREFIX "%d-%u", slash ? (int)(slash + 1 - path) : 0,
                                      path, getpid(), serial++);
    if (!track(hidden, path, arena, err))
        return -1;
    AUTO_CLOSE int fd = open(hidden, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0) {
        error_set_errno(err, errno);
        error_prefix_file(err, "%s", path);
        newest = newest->older;
    } else if (!lock(fd, arena, err)) {
        error_prefix_file(err, "%s", path);
        return -1;
    }
    return scope_take_fd(&fd);
}

bool staging_close(int fd, const char *path, Error *err)
{
    AUTO_CLOSE int owned = fd;
    return (!fsync(owned) && !close(scope_take_fd(&owned))) || fail_errno_in(err, errno, "%s", path);
}

bool staging_make_folders(const char *path, Arena *arena, Error *err)
{
    if (!access(path, F_OK))
        return true;
    char *parent =
        errno == ENOENT ? arena_printf(arena, err, "%s", path) : as_null(fail_errno_in(err, errno, "%s", path));
    if (!parent || (strcmp(parent = dirname(parent), path) && !staging_make_folders(parent, arena, err)))
        return false;
    return mkdir(path, 0777) ? errno == EEXIST || fail_errno_in(err, errno, "%s", path) : track(path, NULL, arena, err);
}

static bool commit_from(Staged *item, Error *err)
{
    if (item->older && !commit_from(item->older, err))
        return false;
    if (!item->final)
        return true;
    /* NFS cannot rename without replacing, but it can link. */
    if (renameat2(AT_FDCWD, item->current, AT_FDCWD, item->final, RENAME_NOREPLACE) &&
        (errno != EINVAL || link(item->current, item->final) || unlink(item->current)))
        return fail_errno_in(err, errno, "%s", item->final);
    item->current = item->final;
    return true;
}

bool staging_commit(Error *err)
{
    if (newest && !commit_from(newest, err))
        return false;
    newest = NULL;
    return true;
}
