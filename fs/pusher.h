/* Stores pages in the kernel's cache. */
#pragma once

#include "fs/operations.h"

typedef struct Pusher Pusher;

/* For up to `threads` threads. Lives as long as the arena. */
Pusher *pusher_create(Filesystem *filesystem, unsigned threads, Arena *arena, Error *err);
/* A Push. */
bool pusher_store(void *pusher, const File *file, uint64_t offset, const struct iovec *pieces, int count);
