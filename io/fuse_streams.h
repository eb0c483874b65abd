/* More descriptors for files on a FUSE filesystem. Most of those stand for an object store, and serve each descriptor
 * from one long request, which a jump drops with the megabytes that it has fetched. So each of the scheduler's streams
 * reads from a descriptor of its own. Thread-safe. */
#pragma once

#include <sys/types.h>

#include "base/arena.h"
#include "io/scheduler/remote_file.h"

extern const StorageCost fuse_cost;

typedef struct FuseStreams FuseStreams;

/* The result lives as long as the arena. */
FuseStreams *fuse_streams_create(Arena *arena, Error *err);
/* Works like pread(), on that stream's descriptor of the same file. */
ssize_t fuse_streams_read(FuseStreams *streams, int fd, unsigned stream, void *out, size_t bytes, uint64_t offset);
/* Call it before `fd` is closed. */
void fuse_streams_forget(FuseStreams *streams, int fd);
