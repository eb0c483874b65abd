/* Stores pages in the kernel's cache. */
#pragma once

#include "fs/operations.h"

typedef struct Pusher Pusher;

/* Up to `threads` threads may use the pusher. It lives as long as the arena. */
Pusher *pusher_create(Filesystem *filesystem, unsigned threads, Arena *arena, Error *err);
/* This is the Push that readahead_start() takes. */
bool pusher_store(void *pusher, const File *file, uint64_t offset, const struct iovec *pieces, int count);
