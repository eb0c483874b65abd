#include "fs/session.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/scope.h"
#include "program/mounts.h"

const char *session_check_mountpoint(const char *mountpoint, Arena *arena, Error *err)
{
    /* statvfs() always reaches the daemon, where stat() may be answered from the kernel's cache. */
    struct statvfs filesystem;
    struct stat st;
    if (statvfs(mountpoint, &filesystem) || stat(mountpoint, &st)) {
        if (errno == ENOTCONN || errno == ECONNABORTED)
            return as_null(fail_as(err, ERROR_MISUSE,
                                   "%s is a stale mount whose daemon is gone; run `fusermount3 -u %s` first",
                                   mountpoint, mountpoint));
        return as_null(fail_as(err, ERROR_MISUSE, "mountpoint %s: %s%s", mountpoint, strerror(errno),
                               errno == ENOENT ? "; create it with mkdir" : ""));
    }
    if (!S_ISDIR(st.st_mode))
        return as_null(
            fail_as(err, ERROR_MISUSE, "mountpoint %s: %s; expected a folder", mountpoint, strerror(ENOTDIR)));
    char *path = realpath(mountpoint, NULL);
    if (!path)
        return as_null(fail_as(err, ERROR_MISUSE, "mountpoint %s: %s", mountpoint, strerror(errno)));
    if (!arena_adopt(arena, path, free, err))
        return NULL;
    char mounted_source[PATH_MAX];
    if (mounts_find(path, mounted_source))
        return as_null(fail_as(
            err, ERROR_MISUSE,
            "%s is busy: a model is already mounted there; run `fusermount3 -u %s` first, or choose another folder",
            mountpoint, mountpoint));
    if (geteuid() != 0 && access(path, W_OK) != 0)
        return as_null(fail_as(err, ERROR_MISUSE, "mountpoint %s: you may mount only on a folder that you can write to",
                               mountpoint));
    return path;
}

static bool check_device(Error *err)
{
    AUTO_CLOSE const int device = open("/dev/fuse", O_RDWR | O_CLOEXEC);
    if (device >= 0)
        return true;
    const bool is_forbidden = errno == EACCES;
    return fail_as(err, ERROR_MISUSE, "/dev/fuse: %s; %s. `qfs export` and `qfs cat` need no mount", strerror(errno),
                   is_forbidden
                       ? "ask for its usual mode, as with `sudo chmod 666 /dev/fuse`"
                       : "run `modprobe fuse`, or start the container with --device /dev/fuse --cap-add SYS_ADMIN");
}

/* libfuse's functions return 0 on success, and fail only for lack of memory. */
static bool build_options(char **text, const Arguments *arguments, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    AUTO_FREE char *absolute = realpath(arguments->source, NULL);
    const char *name = arena_printf(&scratch, err, "fsname=%s", absolute ? absolute : arguments->source);
    if (!name)
        return fail_memory(err);
    if (fuse_opt_add_opt(text, "ro,nosuid,nodev,subtype=qfs"))
        return fail_memory(err);
    if (fuse_opt_add_opt_escaped(text, name))
        return fail_memory(err);
    if (arguments->options.open.is_shared && fuse_opt_add_opt(text, "default_permissions"))
        return fail_memory(err);
    list_each (const char, option, &arguments->fuse_options) {
        if (fuse_opt_add_opt_escaped(text, option))
            return fail_memory(err);
    }
    return true;
}

static const char *advice_for_failed_mount(const Arguments *arguments)
{
    if (geteuid() == 0)
        return "in a container, mounting needs --cap-add SYS_ADMIN";
    if (arguments->options.open.is_shared)
        return "allow_other needs the line user_allow_other in /etc/fuse.conf";
    return "without root, mounting needs fusermount3 from the fuse3 package";
}

bool session_mount(Filesystem *filesystem, const Arguments *arguments, const char *mountpoint, Error *err)
{
    if (!check_device(err))
        return false;
    AUTO_FREE char *options = NULL;
    if (!build_options(&options, arguments, err))
        return false;
    char *words[] = {"mount.qfs", "-o", options, NULL};
    struct fuse_args args = FUSE_ARGS_INIT(3, words);
    filesystem->session = fuse_session_new(&args, &filesystem_operations, sizeof filesystem_operations, filesystem);
    fuse_opt_free_args(&args);
    if (!filesystem->session)
        return fail_as(err, ERROR_MISUSE, "libfuse refused the options %s", options);
    if (fuse_session_mount(filesystem->session, mountpoint) == 0)
        return true;
    fuse_session_destroy(filesystem->session);
    return fail_as(err, ERROR_MISUSE, "cannot mount on %s; %s", mountpoint, advice_for_failed_mount(arguments));
}

void session_unmount(Filesystem *filesystem)
{
    fuse_session_unmount(filesystem->session);
    fuse_session_destroy(filesystem->session);
}
