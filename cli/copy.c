#include "cli/copy.h"

#include <errno.h>
#include <unistd.h>

#include "base/output_file.h"
#include "cli/progress.h"
#include "io/linux.h"

typedef struct {
    int fd;
    const char *name;
    uint64_t position;
} Destination;

static bool write_piece(void *context, uint64_t offset, const void *bytes, size_t size, Error *err)
{
    Destination *destination = context;
    if (offset != destination->position && lseek(destination->fd, (off_t)offset, SEEK_SET) < 0)
        return fail_errno_in(err, errno, "%s", destination->name);
    if (!output_write(destination->fd, bytes, size, err))
        return fail_in_file(err, "%s", destination->name);
    destination->position = offset + size;
    progress_add(size);
    return true;
}

/* A remote source is read in its own order, unless the destination may be an upload, which cannot seek. */
bool copy_file(const Runtime *runtime, const File *file, int fd, const char *name, bool is_new, Error *err)
{
    const bool as_stored = is_new && file_is_remote(file) && !linux_is_on_fuse(fd);
    return file_stream(runtime, file, as_stored, write_piece, &(Destination){fd, name}, err);
}
