/* The cache is one LRU list of pinnable blobs under a byte budget. It does not know what a blob holds.
 *
 * A thread first reserves its whole working set, which is the only place where it waits for memory. Within that it
 * pins blobs: each pin evicts what it must and never waits for room, so nested pins cannot deadlock.
 *
 * A forked child keeps the blobs, less those that were pinned, and starts without reservations. */
#pragma once

#include <stddef.h>

#include "base/error.h"
#include "cache/memory.h"

typedef struct Cache Cache;
typedef struct Blob Blob;

/* `owner` and `item` come from cache_new_id(). An address would not do: it can be reused while its blobs remain. */
typedef struct {
    uint64_t owner; /* whose blobs are forgotten together */
    uint64_t item, index;
} BlobKey;

/* Returns an id that is never 0, and never the same twice. */
uint64_t cache_new_id(void);

typedef struct {
    uint64_t capacity_bytes, used_bytes, hits, misses, evictions;
} CacheStats;

Cache *cache_create(uint64_t capacity_bytes, Error *err);
void cache_destroy(Cache *cache);
uint64_t cache_capacity(const Cache *cache);
CacheStats cache_stats(Cache *cache);

/* Returns what a blob of that size takes from the budget. */
uint64_t cache_cost(uint64_t size);
/* Waits its turn until `bytes` fit beside the other reservations; a large one waits to be alone.
 * A thread holds one reservation at most. */
void cache_reserve(Cache *cache, uint64_t bytes);
void cache_unreserve(Cache *cache, uint64_t bytes);
/* Reserves as much of `bytes` as is free just now, and returns that. A thread may do so on top of its reservation. */
uint64_t cache_reserve_available(Cache *cache, uint64_t bytes);

typedef bool BlobFill(void *context, void *data, Error *err);
/* Returns the blob, pinned. On a miss `fill` runs outside any lock, once however many threads ask. */
Blob *cache_get(Cache *cache, BlobKey key, size_t size, BlobFill *fill, void *context, Error *err);
/* Returns a pinned blob without a key. Its memory is reused after the unpin. */
Blob *cache_scratch(Cache *cache, size_t size, Error *err);
/* Returns the blob, pinned, or NULL if it is missing or still being filled. */
Blob *cache_find(Cache *cache, BlobKey key);
/* Returns whether the blob is cached or being filled. That can change at any moment. */
bool cache_has(Cache *cache, BlobKey key);
void cache_unpin(Cache *cache, Blob *blob);
void *blob_data(const Blob *blob);

/* Counts a read of `bytes` from a blob of `size` bytes, and returns whether all of the blob has now been read. Any
 * threads may read its pieces, in any order. */
bool blob_count_read(Blob *blob, uint64_t bytes, uint64_t size, bool reaches_end);

/* The functions below are the steps of cache_get(), for a caller that fills several blobs in one go. */
typedef enum {
    BLOB_REUSED, /* keep it as long as the LRU order allows */
    BLOB_AHEAD,  /* a long scan has yet to finish with it */
    BLOB_SPENT,  /* a long scan is done with it: reuse its memory while the CPU still has it cached */
} BlobUse;
/* Pins the blob without waiting. If `*must_fill`, the caller fills it and calls cache_publish() before it waits for
 * any blob that was claimed the same way. */
Blob *cache_claim(Cache *cache, BlobKey key, size_t size, BlobUse use, bool *must_fill, Error *err);
/* Marks the blob as BLOB_SPENT, if it is there and not pinned. */
void cache_retire(Cache *cache, BlobKey key);
/* A blob that could not be filled leaves the cache, and the threads that wait for it try for themselves. */
void cache_publish(Cache *cache, Blob *blob, bool is_filled);
/* Gives up a blob that the caller was to fill, unless another thread already waits for it. Returns whether it did. The
 * caller still holds its pin. */
bool cache_abandon(Cache *cache, Blob *blob);
/* Waits until a claimed blob is published, and returns whether it was filled. */
bool cache_wait(Cache *cache, Blob *blob);

/* Until the cache is full, fresh memory costs a miss as much as its decode, so an idle thread can map some ahead.
 * cache_wants_restock() returns true once for each time that cache_restock() is worth calling. */
bool cache_wants_restock(Cache *cache);
void cache_restock(Cache *cache);

/* Drops an owner's blobs, none of which may be pinned. */
void cache_forget(Cache *cache, uint64_t owner);
