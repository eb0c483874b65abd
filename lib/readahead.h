/* Finds the sequential streams among reads, and decodes ahead of them on other threads. Thread-safe. */
#pragma once

#include "lib/file.h"

typedef struct Readahead Readahead;

/* A push has at most this many bytes, so that they stay in the L2 cache between the decode and the store. */
enum { PUSH_STEP = 256 << 10 };

/* Hands bytes of a file to whoever will read them. May wait for reads of that file to be answered. */
typedef bool Push(void *context, const File *file, uint64_t offset, const struct iovec *pieces, int count);

/* Without `push`, pages go no further than the cache. */
Readahead *readahead_start(OpenState *open_state, Push *push, void *context, Error *err);
/* Call before serving each read. Returns how that read should use the cache.
 *
 * `users` is optional. It goes up for each queued job, and down when that ends. The file and the others of its folder
 * must stay in memory until it is 0, or until readahead_stop() returns.
 * `is_direct` says that the read bypasses the kernel's page cache. Such reads come one at a time, and their reader
 * sleeps meanwhile, so they leave a core idle. */
BlobUse readahead_observe(Readahead *readahead, const File *file, atomic_size_t *users, uint64_t offset, uint64_t bytes,
                          bool is_direct);
/* Whether one reader, and the work ahead of it, leave a core for a thread that never sleeps. */
bool readahead_leaves_a_core(const Readahead *readahead);
/* Waits for the work in progress and starts no more. Reads must still be answered meanwhile. */
void readahead_stop(Readahead *readahead);
void readahead_free(Readahead *readahead);
