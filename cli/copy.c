#include "cli/copy.h"

#include "base/output_file.h"
#include "cli/progress.h"
#include "lib/readahead.h"

enum { STEP_BYTES = 1 << 20 };

typedef struct {
    int fd;
    const char *name;
} Destination;

static bool write_pieces(void *context, const struct iovec *pieces, int count, size_t bytes, Error *err)
{
    const Destination *destination = context;
    for (int i = 0; i < count; i++) {
        if (!output_write(destination->fd, pieces[i].iov_base, pieces[i].iov_len, err))
            return fail_in(err, "%s", destination->name);
    }
    progress_add(bytes);
    return true;
}

bool copy_node(Runtime *runtime, const Node *node, int fd, const char *destination, Error *err)
{
    Readahead *readahead = readahead_start(runtime, NULL, NULL, err);
    bool is_copied = readahead;
    for (uint64_t offset = 0; is_copied && offset < node->file.size; offset += STEP_BYTES) {
        const uint64_t bytes = min_u64(STEP_BYTES, node->file.size - offset);
        const Consumer consumer = {readahead_observe(readahead, node, offset, bytes), write_pieces,
                                   &(Destination){fd, destination}};
        is_copied = extents_read(runtime, node->file.extents, node->file.start + offset, bytes, &consumer, err);
    }
    if (readahead)
        readahead_free(readahead);
    return is_copied;
}
