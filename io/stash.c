#include "io/stash.h"

#include <assert.h>
#include <stdatomic.h>
#include <string.h>

#include "base/arith.h"

typedef struct {
    uint64_t end;
    _Atomic int64_t unwanted_bytes; /* so far */
    char data[STASH_BLOCK_BYTES];
} Block;
static_assert(sizeof(Block) <= STASH_BLOB_BYTES, "a block fits its blob");

static BlobKey key_of(const Stash *stash, uint64_t offset)
{
    return (BlobKey){stash->owner, stash->item, offset / STASH_BLOCK_BYTES};
}

static uint64_t overlap(ByteRange a, ByteRange b)
{
    const uint64_t start = max_u64(a.start, b.start), end = min_u64(a.end, b.end);
    return end - min_u64(start, end);
}

/* Without memory the bytes are just read again. */
static void keep(const Stash *stash, ByteRange range, const char *data, uint64_t unwanted_bytes)
{
    bool must_fill;
    Error ignored;
    Blob *blob =
        cache_claim(stash->cache, key_of(stash, range.start), STASH_BLOB_BYTES, BLOB_AHEAD, &must_fill, &ignored);
    if (!blob)
        return;
    if (must_fill) {
        Block *block = blob_data(blob);
        block->end = range.end;
        block->unwanted_bytes = (int64_t)unwanted_bytes;
        memcpy(block->data, data, range.end - range.start);
        cache_publish(stash->cache, blob, true);
    }
    cache_unpin(stash->cache, blob);
}

void stash_put(const Stash *stash, ByteRange read, const char *data, ByteRange wanted)
{
    /* A wide gap must not flush a small cache. */
    const uint64_t earliest = wanted.start - min_u64(wanted.start, cache_capacity(stash->cache) / 4);
    for (uint64_t start = round_up(max_u64(read.start, earliest), STASH_BLOCK_BYTES); start < read.end;
         start += STASH_BLOCK_BYTES) {
        const ByteRange block = {start, min_u64(start + STASH_BLOCK_BYTES, read.end)};
        const uint64_t unwanted_bytes = block.end - start - overlap(block, wanted);
        if (unwanted_bytes)
            keep(stash, block, data + (start - read.start), unwanted_bytes);
    }
}

static size_t take_from_block(const Stash *stash, ByteRange wanted, char *out)
{
    const BlobKey key = key_of(stash, wanted.start);
    Blob *blob = cache_find(stash->cache, key);
    if (!blob)
        return 0;
    Block *block = blob_data(blob);
    const size_t bytes = overlap(wanted, (ByteRange){0, block->end});
    memcpy(out, block->data + wanted.start % STASH_BLOCK_BYTES, bytes);
    const bool is_spent = atomic_fetch_sub(&block->unwanted_bytes, (int64_t)bytes) <= (int64_t)bytes;
    cache_unpin(stash->cache, blob);
    if (is_spent)
        cache_retire(stash->cache, key);
    return bytes;
}

size_t stash_take(const Stash *stash, ByteRange wanted, char *out)
{
    size_t done = 0;
    for (size_t part = 1; part && wanted.start + done < wanted.end; done += part)
        part = take_from_block(stash, (ByteRange){wanted.start + done, wanted.end}, out + done);
    return done;
}

uint64_t stash_next(const Stash *stash, ByteRange range)
{
    uint64_t start = round_up(range.start + 1, STASH_BLOCK_BYTES);
    while (start < range.end && !cache_has(stash->cache, key_of(stash, start)))
        start += STASH_BLOCK_BYTES;
    return min_u64(start, range.end);
}
