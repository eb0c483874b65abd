#include "cli/copy.h"

#include "base/output_file.h"
#include "cli/progress.h"

bool copy_to_destination(void *context, const void *bytes, size_t size, Error *err)
{
    const Destination *destination = context;
    if (!output_write(destination->fd, bytes, size, err))
        return fail_in_file(err, "%s", destination->name);
    progress_add(size);
    return true;
}
