/* Reading forwards, for files on a FUSE filesystem. Most of those stand for an object store, and serve a descriptor
 * from one long request that any jump drops, with megabytes that it has fetched. So each run of reads keeps to a
 * descriptor of its own and takes turns there, and a small gap is read through, into the stash. */
#pragma once

#include <sys/types.h>

#include "base/arena.h"
#include "io/stash.h"

typedef struct Forwards Forwards;

/* Lives as long as the arena. */
Forwards *forwards_create(Arena *arena, Error *err);
/* As pread(), on a descriptor of the same file. It often gives less than was asked for. */
ssize_t forwards_read(Forwards *forwards, int fd, const Stash *stash, void *out, size_t bytes, uint64_t offset);
/* Call it before `fd` is closed. */
void forwards_forget(Forwards *forwards, int fd);
