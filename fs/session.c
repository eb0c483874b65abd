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
    const char *path = arena_adopt(arena, realpath(mountpoint, NULL), free, err);
    char mounted_source[PATH_MAX];
    if (path && mounts_find(path, mounted_source))
        return as_null(fail_as(
            err, ERROR_MISUSE,
            "%s is busy: a model is already mounted there; run `fusermount3 -u %s` first, or choose another folder",
            mountpoint, mountpoint));
    if (path && geteuid() && access(path, W_OK))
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

static bool build_options(char **text, const Arguments *arguments, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    AUTO_FREE char *absolute = realpath(arguments->source, NULL);
    const char *name = arena_printf(&scratch, err, "fsname=%s", absolute ? absolute : arguments->source);
    bool is_built = name && !fuse_opt_add_opt(text, "ro,nosuid,nodev,subtype=qfs") &&
                    !fuse_opt_add_opt_escaped(text, name) &&
                    (!arguments->options.open.is_shared || !fuse_opt_add_opt(text, "default_permissions"));
    list_each (const char, option, &arguments->fuse_options)
        is_built = is_built && !fuse_opt_add_opt_escaped(text, option);
    return is_built || fail_memory(err);
}

bool session_mount(Filesystem *filesystem, const Arguments *arguments, const char *mountpoint, Error *err)
{
    AUTO_FREE char *options = NULL;
    if (!check_device(err) || !build_options(&options, arguments, err))
        return false;
    char *words[] = {"mount.qfs", "-o", options, NULL};
    struct fuse_args args = FUSE_ARGS_INIT(3, words);
    filesystem->session = fuse_session_new(&args, &filesystem_operations, sizeof filesystem_operations, filesystem);
    fuse_opt_free_args(&args);
    if (!filesystem->session)
        return fail_as(err, ERROR_MISUSE, "libfuse refused the options %s", options);
    if (!fuse_session_mount(filesystem->session, mountpoint))
        return true;
    fuse_session_destroy(filesystem->session);
    return fail_as(err, ERROR_MISUSE, "cannot mount on %s; %s", mountpoint,
                   !geteuid() ? "in a container, mounting needs --cap-add SYS_ADMIN"
                   : arguments->options.open.is_shared
                       ? "allow_other needs the line user_allow_other in /etc/fuse.conf"
                       : "without root, mounting needs fusermount3 from the fuse3 package");
}

void session_unmount(Filesystem *filesystem)
{
    fuse_session_unmount(filesystem->session);
    fuse_session_destroy(filesystem->session);
}
