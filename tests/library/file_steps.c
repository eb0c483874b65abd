/* Preloaded into a program, this prints each sync, rename and removal to standard error, with tabs between its words.
 * The process stops before the step whose number, from 1, is in $STOP_BEFORE_STEP. */
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#define REPLACES_LIBC __attribute__((visibility("default")))

static void announce(const char *kind, const char *path, const char *new_path)
{
    static long steps;
    const char *stop_before = getenv("STOP_BEFORE_STEP");
    if (stop_before) {
        steps++;
        if (strtol(stop_before, NULL, 10) == steps)
            raise(SIGSTOP);
    }
    fprintf(stderr, "%s\t%s\t%s\n", kind, path, new_path);
}

REPLACES_LIBC int fsync(int fd)
{
    char link[32];
    char path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (readlink(link, path, sizeof path - 1) < 0)
        return -1;
    announce("sync", path, "");
    return (int)syscall(SYS_fsync, fd);
}

REPLACES_LIBC int renameat2(int oldfd, const char *old, int newfd, const char *new, unsigned flags)
{
    announce("rename", old, new);
    return (int)syscall(SYS_renameat2, oldfd, old, newfd, new, flags);
}

REPLACES_LIBC int unlink(const char *name)
{
    announce("remove", name, "");
    return (int)syscall(SYS_unlinkat, AT_FDCWD, name, 0);
}
