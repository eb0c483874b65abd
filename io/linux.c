#include "io/linux.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/vfs.h>
#include <unistd.h>

typedef struct {
    char text[32];
} FdLink;

static FdLink fd_link(int fd)
{
    FdLink link;
    snprintf(link.text, sizeof link.text, "/proc/self/fd/%d", fd);
    return link;
}

int linux_open_handle(int folder, const char *name, bool must_be_folder)
{
    return openat(folder, name, O_PATH | O_CLOEXEC | (must_be_folder ? O_DIRECTORY : 0));
}

int linux_open_for_reading(int handle)
{
    return open(fd_link(handle).text, O_RDONLY | O_CLOEXEC);
}

bool linux_real_path(int fd, char path[PATH_MAX], Error *err)
{
    const ssize_t length = readlink(fd_link(fd).text, path, PATH_MAX - 1);
    if (length >= 0) {
        path[length] = 0;
        return true;
    }
    error_set_errno(err, errno);
    err->kind = ERROR_IO; /* it is not the file that is missing */
    return fail_in(err, "cannot read /proc/self/fd");
}

bool linux_is_on_fuse(int fd)
{
    struct statfs filesystem;
    return !fstatfs(fd, &filesystem) && filesystem.f_type == FUSE_SUPER_MAGIC;
}
