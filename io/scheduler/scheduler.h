/* The one way to remote storage. It turns announced ranges and reads into few, large requests, runs several at once,
 * and keeps what they fetch in the cache until it has been read. Thread-safe. */
#pragma once

#include "base/arena.h"
#include "cache/cache.h"
#include "io/scheduler/remote_file.h"

/* The scheduler lives as long as the arena. Its blobs belong to `owner`. */
Scheduler *scheduler_create(Cache *cache, uint64_t owner, Arena *arena, Error *err);
/* Tells how many bytes a reader should announce ahead of itself. */
uint64_t scheduler_window(const Cache *cache);

/* Says that a range inside the file is about to be read. It is only a hint. Its requests start with the next read, so
 * that neighbouring ranges share them. With `may_go_on`, the reader does not know what it will want after this. */
void scheduler_announce(RemoteFile *file, uint64_t offset, uint64_t bytes, bool may_go_on);
/* Reads a range inside the file, whether or not it was announced. */
bool scheduler_read(RemoteFile *file, uint64_t offset, void *out, size_t bytes, Error *err);
/* Later reads use nothing that was requested before. */
void scheduler_invalidate(RemoteFile *file);
/* Ends the file's requests. Nobody may be reading it. */
void scheduler_close(RemoteFile *file);
