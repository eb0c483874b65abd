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
    /* O_TMPFILE would be simpler, but network filesystems lack it. */
    AUTO_ARENA Arena scratch = {0};
    char *path = arena_printf(&scratch, err, "%s/qfs-XXXXXX", output_temporary_folder());
    if (!path)
        return -1;
    const int fd = mkostemp(path, O_CLOEXEC);
    if (fd < 0)
        error_set_errno(err, errno);
    else
        unlink(path);
    return fd;
}

static bool fail_no_room(Error *err, int number, uint64_t wanted, const char *limit_name, uint64_t limit)
{
    error_set(err, ERROR_IO, "there is no room for %" PRIu64 " bytes: %s %" PRIu64, wanted, limit_name, limit);
    error_classify(err, number);
    return false;
}

uint64_t output_free_bytes(int fd, bool spares_others)
{
    struct statvfs space;
    if (fstatvfs(fd, &space) || !space.f_blocks)
        return UINT64_MAX;
    if (!spares_others)
        return size_mul(space.f_bfree, space.f_frsize);
    const uint64_t available = size_mul(space.f_bavail, space.f_frsize);
    const uint64_t total = size_mul(space.f_blocks, space.f_frsize);
    const uint64_t left_to_others = min_u64(total / 20, 256 * MIB);
    return available - min_u64(available, left_to_others);
}

bool output_check_room(int fd, uint64_t size, uint64_t more, Error *err)
{
    /* A write past this limit would end the process with a signal. */
    struct rlimit limit;
    if (!getrlimit(RLIMIT_FSIZE, &limit) && size_add(size, more) > limit.rlim_cur)
        return fail_no_room(err, EFBIG, size_add(size, more), "`ulimit -f` allows", limit.rlim_cur);
    const uint64_t room = output_free_bytes(fd, true);
    if (more <= room)
        return true;
    return fail_no_room(err, ENOSPC, size_add(size, more), "the filesystem can spare", size_add(size, room));
}

bool output_write(int fd, const void *data, size_t bytes, Error *err)
{
    for (size_t done = 0; done < bytes;) {
        const ssize_t written = write(fd, (const char *)data + done, bytes - done);
        if (written < 0 && errno != EINTR)
            return fail_errno(err, errno);
        if (written > 0)
            done += (size_t)written;
    }
    return true;
}
