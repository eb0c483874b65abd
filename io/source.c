#include "io/source.h"

#include "base/arith.h"

bool source_read(const Source *source, uint64_t offset, void *out, size_t bytes, Error *err)
{
    if (size_add(offset, bytes) > source->size)
        return fail_file(err, ERROR_DAMAGED,
                         "%s: the file is truncated: it has %" PRIu64 " bytes; expected at least %" PRIu64,
                         source->path, source->size, size_add(offset, bytes));
    if (!bytes || source->read(source, offset, out, bytes, err))
        return true;
    if (!err->names_file)
        error_prefix_file(err, "%s", source->path);
    return false;
}
