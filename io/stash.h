/* Bytes of a file that were read before anyone wanted them, kept in the cache until they have been. The kernel's cache
 * is no place for them: it may drop a page at any time, and a daemon may keep its files out of it. */
#pragma once

#include "cache/cache.h"

/* Blocks start at multiples of the first, and each is a blob of the second. */
enum { STASH_BLOCK_BYTES = 60 << 10, STASH_BLOB_BYTES = 64 << 10 };

typedef struct {
    Cache *cache;
    uint64_t owner, item; /* of the blobs; the item stands for one version of one file */
} Stash;

typedef struct {
    uint64_t start, end;
} ByteRange;

/* Keeps the blocks that start in `read`, whose bytes are `data`, unless all of one is in `wanted` or far before it. */
void stash_put(const Stash *stash, ByteRange read, const char *data, ByteRange wanted);
/* Copies as much of the range's beginning as is there, and returns how much that is. */
size_t stash_take(const Stash *stash, ByteRange wanted, char *out);
/* Where the next block that is there starts, or else the range's end. */
uint64_t stash_next(const Stash *stash, ByteRange range);
