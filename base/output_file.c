#include "base/output_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/arith.h"

const char *output_temporary_folder(void)
{
    const char *folder = secure_getenv("TMPDIR");
    return folder && folder[0] ? folder : "/var/tmp";
}

int output_open_temporary(Error *err)
{
    /* Not O_TMPFILE, which network filesystems lack. */
    AUTO_ARENA Arena scratch = {0};
    char *path = arena_printf(&scratch, err, "%s/qfs-XXXXXX", output_temporary_folder());
    if (!path)
        return -1;
    const int fd = mkostemp(path, O_CLOEXEC);
    if (fd < 0)
        error_set(err, "%s", strerror(errno));
    else
        unlink(path);
    return fd;
}

bool output_check_room(int fd, uint64_t size, uint64_t more, Error *err)
{
    /* A write past this limit would end the process with a signal. */
    struct rlimit limit;
    if (!getrlimit(RLIMIT_FSIZE, &limit) && size_add(size, more) > limit.rlim_cur)
        return fail(err, "there is no room for %" PRIu64 " bytes: `ulimit -f` allows %" PRIu64, size_add(size, more),
                    (uint64_t)limit.rlim_cur);
    /* Where a filesystem gives no figures, the write will tell. */
    struct statvfs space;
    if (fstatvfs(fd, &space) || !space.f_blocks)
        return true;
    const uint64_t available = size_mul(space.f_bavail, space.f_frsize);
    const uint64_t kept_free = min_u64(size_mul(space.f_blocks, space.f_frsize) / 20, 256 * MIB);
    const uint64_t room = available - min_u64(available, kept_free);
    return more <= room || fail(err, "there is no room for %" PRIu64 " bytes: the filesystem can spare %" PRIu64,
                                size_add(size, more), size_add(size, room));
}

bool output_write(int fd, const void *data, size_t bytes, Error *err)
{
    for (size_t done = 0; done < bytes;) {
        const ssize_t written = write(fd, (const char *)data + done, bytes - done);
        if (written < 0 && errno != EINTR)
            return fail(err, "%s", strerror(errno));
        done += written > 0 ? (size_t)written : 0;
    }
    return true;
}
