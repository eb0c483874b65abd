#include "cli/copy.h"

#include <errno.h>
#include <unistd.h>

#include "base/output_file.h"
#include "cli/progress.h"
#include "io/linux.h"
#include "tensor/overflow.h"

static bool fail_with_overflow(const Extent *extent, Error *err)
{
    error_set_file(err, ERROR_MISUSE, "%s: tensor %s has finite values that would be infinite in %s; pass --dtype %s",
                   extent->tensor->source->path, extent->tensor->name, float_views[extent->type].folder,
                   overflow_remedy(extent->type));
    err->number = ERANGE;
    return false;
}

static bool write_piece(void *context, const Piece *piece, Error *err)
{
    Destination *destination = context;
    if (piece->overflows && !destination->takes_overflows && !overflow_is_harmless(piece->extent->tensor))
        return fail_with_overflow(piece->extent, err);
    if (piece->offset != destination->position && lseek(destination->fd, (off_t)piece->offset, SEEK_SET) < 0)
        return fail_errno_in(err, errno, "%s", destination->name);
    if (!output_write(destination->fd, piece->bytes, piece->size, err))
        return fail_in_file(err, "%s", destination->name);
    destination->position = piece->offset + piece->size;
    destination->overflows += piece->overflows;
    progress_add(piece->size);
    return true;
}

/* A remote source is read in its own order, unless the destination may be an upload, which cannot seek. */
bool copy_file(const Runtime *runtime, const File *file, Destination *destination, Error *err)
{
    const bool as_stored = destination->is_new && file_is_remote(file) && !linux_is_on_fuse(destination->fd);
    return file_stream(runtime, file, as_stored, write_piece, destination, err);
}
