#include "cache/cache.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "base/arith.h"
#include "base/fork.h"

enum {
    BLOB_OVERHEAD = 128,
    KEPT_SPENT_BYTES = 256 << 10,
    MOST_SPENT_BYTES = 64 << 20,
    STOCK_BYTES = 2 << 20,
    MAX_SPARES = 64,
    ALL_OWNERS = 0, /* for cache_forget() */
};

/* An unpinned blob waits in one of these queues. A spare is memory without a key, which is kept for reuse. */
typedef enum { QUEUE_SPENT, QUEUE_RECENT, QUEUE_SPARE, QUEUES } Queue;

struct Blob {
    BlobKey key;
    LIST_ENTRY(Blob) bucket;
    TAILQ_ENTRY(Blob) age;
    void *data;
    uint64_t bytes; /* a memory class */
    unsigned pins;
    Queue queue;
    bool is_for_scan; /* only scans have asked for it */
    bool is_filling;
    _Atomic uint64_t bytes_read;
    _Atomic bool was_read_to_end;
};

typedef LIST_HEAD(, Blob) Bucket;
typedef TAILQ_HEAD(BlobList, Blob) BlobList;

struct Cache {
    pthread_mutex_t lock;
    pthread_cond_t published, unreserved;
    Bucket *buckets;
    uint64_t bucket_count;
    struct {
        BlobList oldest_first;
        uint64_t bytes, count;
    } queues[QUEUES];
    BlobList pinned;
    uint64_t reserved_bytes, next_ticket, served_ticket;
    /* The stock is spares that cache_restock() maps ahead of the misses that will need them. */
    uint64_t stock_class; /* the memory class of the latest miss */
    uint64_t stock_taken; /* the bytes that misses have taken since the last restock */
    CacheStats stats;
    ForkWatch fork_watch;
};

uint64_t cache_new_id(void)
{
    static _Atomic uint64_t latest;
    return ++latest;
}

static void reset_in_child(void *context);

Cache *cache_create(uint64_t capacity_bytes, Error *err)
{
    Cache *cache = malloc(sizeof *cache);
    const uint64_t bucket_count = min_u64(capacity_bytes / (8 * KIB) + 4096, MIB);
    Bucket *buckets = calloc(bucket_count, sizeof *buckets);
    if (!cache || !buckets) {
        free(cache);
        free(buckets);
        return as_null(fail_memory(err));
    }
    *cache = (Cache){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .published = PTHREAD_COND_INITIALIZER,
        .unreserved = PTHREAD_COND_INITIALIZER,
        .buckets = buckets,
        .bucket_count = bucket_count,
        .stats.capacity_bytes = capacity_bytes,
    };
    for (int i = 0; i < QUEUES; i++)
        TAILQ_INIT(&cache->queues[i].oldest_first);
    TAILQ_INIT(&cache->pinned);
    cache->fork_watch = (ForkWatch){.reset = reset_in_child, .context = cache, .held = &cache->lock};
    if (fork_watch(&cache->fork_watch, err))
        return cache;
    free(buckets);
    free(cache);
    return NULL;
}

uint64_t cache_capacity(const Cache *cache)
{
    return cache->stats.capacity_bytes;
}

uint64_t cache_cost(uint64_t size)
{
    return size_add(memory_footprint(memory_class(size)), BLOB_OVERHEAD);
}

CacheStats cache_stats(Cache *cache)
{
    pthread_mutex_lock(&cache->lock);
    const CacheStats stats = cache->stats;
    pthread_mutex_unlock(&cache->lock);
    return stats;
}

/* Part of the budget cannot be reserved, so that what consecutive decodes share, such as a codebook, stays cached. */
static uint64_t reservable_bytes(const Cache *cache)
{
    return cache_capacity(cache) - min_u64(cache_capacity(cache) / 2, 8 * MIB);
}

uint64_t cache_reserve_available(Cache *cache, uint64_t bytes)
{
    const uint64_t reservable = reservable_bytes(cache);
    pthread_mutex_lock(&cache->lock);
    const uint64_t granted = min_u64(bytes, reservable - min_u64(reservable, cache->reserved_bytes));
    cache->reserved_bytes += granted;
    pthread_mutex_unlock(&cache->lock);
    return granted;
}

void cache_reserve(Cache *cache, uint64_t bytes)
{
    const uint64_t reservable = reservable_bytes(cache);
    pthread_mutex_lock(&cache->lock);
    const uint64_t ticket = cache->next_ticket++;
    while (ticket != cache->served_ticket ||
           (cache->reserved_bytes && size_add(cache->reserved_bytes, bytes) > reservable))
        pthread_cond_wait(&cache->unreserved, &cache->lock);
    cache->served_ticket++;
    cache->reserved_bytes += bytes;
    pthread_mutex_unlock(&cache->lock);
    pthread_cond_broadcast(&cache->unreserved);
}

void cache_unreserve(Cache *cache, uint64_t bytes)
{
    pthread_mutex_lock(&cache->lock);
    cache->reserved_bytes -= bytes;
    pthread_mutex_unlock(&cache->lock);
    pthread_cond_broadcast(&cache->unreserved);
}

static Bucket *bucket_of(const Cache *cache, BlobKey key)
{
    const uint64_t mixed = ((key.item * 0x9e3779b97f4a7c15U) ^ key.index) * 0xbf58476d1ce4e5b9U;
    return &cache->buckets[(mixed >> 32) * cache->bucket_count >> 32];
}

static Blob *find_in(const Bucket *bucket, BlobKey key)
{
    Blob *blob = LIST_FIRST(bucket);
    while (blob && (blob->key.item != key.item || blob->key.index != key.index))
        blob = LIST_NEXT(blob, bucket);
    return blob;
}

bool cache_has(Cache *cache, BlobKey key)
{
    pthread_mutex_lock(&cache->lock);
    const bool is_there = find_in(bucket_of(cache, key), key);
    pthread_mutex_unlock(&cache->lock);
    return is_there;
}

static void dequeue(Cache *cache, Blob *blob)
{
    TAILQ_REMOVE(&cache->queues[blob->queue].oldest_first, blob, age);
    cache->queues[blob->queue].bytes -= blob->bytes;
    cache->queues[blob->queue].count--;
}

static void enqueue(Cache *cache, Blob *blob)
{
    TAILQ_INSERT_TAIL(&cache->queues[blob->queue].oldest_first, blob, age);
    cache->queues[blob->queue].bytes += blob->bytes;
    cache->queues[blob->queue].count++;
}

void cache_retire(Cache *cache, BlobKey key)
{
    pthread_mutex_lock(&cache->lock);
    Blob *blob = find_in(bucket_of(cache, key), key);
    if (blob && !blob->pins) {
        dequeue(cache, blob);
        blob->queue = QUEUE_SPENT;
        enqueue(cache, blob);
    }
    pthread_mutex_unlock(&cache->lock);
}

/* Gives the first pin to a blob that is in no queue. */
static void pin(Cache *cache, Blob *blob)
{
    blob->pins = 1;
    TAILQ_INSERT_TAIL(&cache->pinned, blob, age);
}

static void pin_found(Cache *cache, Blob *blob)
{
    cache->stats.hits++;
    if (blob->pins) {
        blob->pins++;
        return;
    }
    dequeue(cache, blob);
    pin(cache, blob);
}

Blob *cache_find(Cache *cache, BlobKey key)
{
    pthread_mutex_lock(&cache->lock);
    Blob *blob = find_in(bucket_of(cache, key), key);
    const bool is_filled = blob && !blob->is_filling;
    if (is_filled)
        pin_found(cache, blob);
    pthread_mutex_unlock(&cache->lock);
    return is_filled ? blob : NULL;
}

static void enqueue_unpinned(Cache *cache, Blob *blob)
{
    TAILQ_REMOVE(&cache->pinned, blob, age);
    enqueue(cache, blob);
}

/* The threads that held the pins are gone, and what they were filling is not whole. Its memory serves again. */
static void reset_in_child(void *context)
{
    Cache *cache = context;
    while (!TAILQ_EMPTY(&cache->pinned)) {
        Blob *blob = TAILQ_FIRST(&cache->pinned);
        if (blob->queue != QUEUE_SPARE)
            LIST_REMOVE(blob, bucket);
        blob->queue = QUEUE_SPARE;
        enqueue_unpinned(cache, blob);
    }
    cache->reserved_bytes = 0;
    cache->next_ticket = 0;
    cache->served_ticket = 0;
    pthread_cond_init(&cache->published, NULL);
    pthread_cond_init(&cache->unreserved, NULL);
}

/* Moves an unpinned blob to `dropped`, which unlock_and_free() frees. */
static void drop(Cache *cache, Blob *blob, BlobList *dropped)
{
    dequeue(cache, blob);
    if (blob->queue != QUEUE_SPARE)
        LIST_REMOVE(blob, bucket);
    cache->stats.used_bytes -= cache_cost(blob->bytes);
    TAILQ_INSERT_TAIL(dropped, blob, age);
}

static void evict(Cache *cache, Blob *blob, BlobList *dropped)
{
    if (blob->queue != QUEUE_SPARE)
        cache->stats.evictions++;
    drop(cache, blob, dropped);
}

static void unlock_and_free(Cache *cache, BlobList *dropped)
{
    pthread_mutex_unlock(&cache->lock);
    Blob *blob = TAILQ_FIRST(dropped);
    while (blob) {
        Blob *next = TAILQ_NEXT(blob, age);
        memory_free(blob->data, blob->bytes);
        free(blob);
        blob = next;
    }
}

/* Spent blobs go first, so that a scan leaves the rest alone.
 * Spares may keep a quarter of the budget, or every decode would map its scratch anew. */
static Blob *choose_victim(Cache *cache, uint64_t wanted)
{
    const __auto_type queues = cache->queues;
    if (size_add(cache->stats.used_bytes, wanted) <= cache_capacity(cache))
        return NULL;
    if (queues[QUEUE_SPENT].count)
        return TAILQ_FIRST(&queues[QUEUE_SPENT].oldest_first);
    const bool takes_spare = queues[QUEUE_SPARE].bytes > cache_capacity(cache) / 4 || !queues[QUEUE_RECENT].count;
    return TAILQ_FIRST(&queues[takes_spare ? QUEUE_SPARE : QUEUE_RECENT].oldest_first);
}

static void evict_to_budget(Cache *cache, uint64_t wanted, BlobList *dropped)
{
    for (Blob *victim = choose_victim(cache, wanted); victim; victim = choose_victim(cache, wanted))
        evict(cache, victim, dropped);
}

static Blob *newest_of_class(BlobList *list, uint64_t bytes)
{
    Blob *blob = TAILQ_LAST(list, BlobList);
    while (blob && blob->bytes != bytes)
        blob = TAILQ_PREV(blob, BlobList, age);
    return blob;
}

/* Returns the oldest spent blob of this memory class. Those of other classes are left for blobs of their own size, such
 * as a view's next strips, until they crowd the cache. The newest ones stay, for reads that come out of order. */
static Blob *spent_to_replace(Cache *cache, uint64_t bytes)
{
    BlobList *spent = &cache->queues[QUEUE_SPENT].oldest_first;
    uint64_t from_here_on = cache->queues[QUEUE_SPENT].bytes;
    for (Blob *blob = TAILQ_FIRST(spent); from_here_on > KEPT_SPENT_BYTES; blob = TAILQ_NEXT(blob, age)) {
        if (blob->bytes == bytes)
            return blob;
        from_here_on -= blob->bytes;
    }
    const bool is_crowded = cache->queues[QUEUE_SPENT].bytes > min_u64(cache_capacity(cache) / 2, MOST_SPENT_BYTES);
    return is_crowded ? TAILQ_FIRST(spent) : NULL;
}

/* Returns a pinned blob that is charged to the budget. It has memory only if some was there to reuse. */
static Blob *make_blob(Cache *cache, size_t size, Queue queue, BlobList *dropped)
{
    const uint64_t bytes = memory_class(size);
    Blob *replaced = newest_of_class(&cache->queues[QUEUE_SPARE].oldest_first, bytes);
    if (!replaced)
        replaced = spent_to_replace(cache, bytes);
    if (replaced)
        evict(cache, replaced, dropped);
    evict_to_budget(cache, cache_cost(bytes), dropped);

    Blob *blob = newest_of_class(dropped, bytes);
    if (blob)
        TAILQ_REMOVE(dropped, blob, age);
    else
        blob = calloc(1, sizeof *blob);
    if (!blob)
        return NULL;
    *blob = (Blob){.data = blob->data, .bytes = bytes, .queue = queue};
    pin(cache, blob);
    cache->stats.used_bytes += cache_cost(bytes);
    return blob;
}

/* Allocates a new blob's memory if it has none, and gives the blob up if that fails. It runs outside the lock. */
static Blob *give_memory(Cache *cache, Blob *blob, size_t size, Error *err)
{
    if (!blob)
        return as_null(fail_memory(err));
    if (!blob->data)
        blob->data = memory_allocate(blob->bytes);
    if (blob->data) {
        memory_limit_to(blob->data, blob->bytes, size);
        return blob;
    }
    if (blob->is_filling)
        cache_publish(cache, blob, false);
    cache_unpin(cache, blob);
    return as_null(fail_memory(err));
}

Blob *cache_scratch(Cache *cache, size_t size, Error *err)
{
    BlobList dropped = TAILQ_HEAD_INITIALIZER(dropped);
    pthread_mutex_lock(&cache->lock);
    Blob *blob = make_blob(cache, size, QUEUE_SPARE, &dropped);
    unlock_and_free(cache, &dropped);
    return give_memory(cache, blob, size, err);
}

static void count_miss(Cache *cache, const Blob *blob, BlobUse use)
{
    cache->stats.misses++;
    const bool suits_stock = blob->bytes <= STOCK_BYTES / 4 && blob->bytes >= STOCK_BYTES / MAX_SPARES;
    if (use == BLOB_REUSED && suits_stock) {
        cache->stock_class = blob->bytes;
        cache->stock_taken += blob->bytes;
    }
}

/* Chooses the queue that a pinned blob will join when it is unpinned. */
static void record_use(Blob *blob, BlobUse use)
{
    if (use == BLOB_REUSED)
        blob->is_for_scan = false;
    /* A spent blob stays spent, so that read-ahead that comes late does not revive it. */
    const bool is_spent = use == BLOB_SPENT || blob->queue == QUEUE_SPENT;
    blob->queue = blob->is_for_scan && is_spent ? QUEUE_SPENT : QUEUE_RECENT;
}

Blob *cache_claim(Cache *cache, BlobKey key, size_t size, BlobUse use, bool *must_fill, Error *err)
{
    BlobList dropped = TAILQ_HEAD_INITIALIZER(dropped);
    Bucket *bucket = bucket_of(cache, key);
    pthread_mutex_lock(&cache->lock);
    Blob *blob = find_in(bucket, key);
    *must_fill = !blob;
    if (blob) {
        pin_found(cache, blob);
        record_use(blob, use);
        pthread_mutex_unlock(&cache->lock);
        return blob;
    }

    blob = make_blob(cache, size, QUEUE_RECENT, &dropped);
    if (blob) {
        count_miss(cache, blob, use);
        blob->key = key;
        blob->is_filling = true;
        blob->is_for_scan = true;
        LIST_INSERT_HEAD(bucket, blob, bucket);
        record_use(blob, use);
    }
    unlock_and_free(cache, &dropped);
    return give_memory(cache, blob, size, err);
}

/* A blob that stays unfilled loses its key, and its memory becomes a spare. The caller holds the lock. */
static void end_filling(Blob *blob, bool is_filled)
{
    blob->is_filling = false;
    if (!is_filled) {
        LIST_REMOVE(blob, bucket);
        blob->queue = QUEUE_SPARE;
    }
}

void cache_publish(Cache *cache, Blob *blob, bool is_filled)
{
    pthread_mutex_lock(&cache->lock);
    end_filling(blob, is_filled);
    const bool is_awaited = blob->pins > 1;
    pthread_mutex_unlock(&cache->lock);
    if (is_awaited)
        pthread_cond_broadcast(&cache->published);
}

bool cache_abandon(Cache *cache, Blob *blob)
{
    pthread_mutex_lock(&cache->lock);
    const bool is_awaited = blob->pins > 1;
    if (!is_awaited)
        end_filling(blob, false);
    pthread_mutex_unlock(&cache->lock);
    return !is_awaited;
}

bool cache_wait(Cache *cache, Blob *blob)
{
    pthread_mutex_lock(&cache->lock);
    while (blob->is_filling)
        pthread_cond_wait(&cache->published, &cache->lock);
    const bool is_filled = blob->queue != QUEUE_SPARE;
    pthread_mutex_unlock(&cache->lock);
    return is_filled;
}

Blob *cache_get(Cache *cache, BlobKey key, size_t size, BlobFill *fill, void *context, Error *err)
{
    /* If another thread fails to fill the blob, this one tries again. It stops once its own fill has failed. */
    bool must_fill = false;
    while (!must_fill) {
        Blob *blob = cache_claim(cache, key, size, BLOB_REUSED, &must_fill, err);
        if (!blob)
            return NULL;
        if (must_fill)
            cache_publish(cache, blob, fill(context, blob->data, err));
        if (cache_wait(cache, blob))
            return blob;
        cache_unpin(cache, blob);
    }
    return NULL;
}

void cache_unpin(Cache *cache, Blob *blob)
{
    BlobList dropped = TAILQ_HEAD_INITIALIZER(dropped);
    pthread_mutex_lock(&cache->lock);
    blob->pins--;
    if (!blob->pins) {
        enqueue_unpinned(cache, blob);
        /* A blob that can never fit goes first, or it would push out all the others. */
        if (!blob->data || cache_cost(blob->bytes) > cache_capacity(cache))
            evict(cache, blob, &dropped);
        if (cache->queues[QUEUE_SPARE].count > MAX_SPARES)
            drop(cache, TAILQ_FIRST(&cache->queues[QUEUE_SPARE].oldest_first), &dropped);
        evict_to_budget(cache, 0, &dropped);
    }
    unlock_and_free(cache, &dropped);
}

static bool has_room_for_stock(const Cache *cache)
{
    return cache->stats.used_bytes + 4 * STOCK_BYTES <= cache_capacity(cache) &&
           cache->queues[QUEUE_SPARE].count < MAX_SPARES;
}

bool cache_wants_restock(Cache *cache)
{
    pthread_mutex_lock(&cache->lock);
    const bool is_due = cache->stock_taken >= STOCK_BYTES / 2;
    const bool wants = is_due && has_room_for_stock(cache);
    if (is_due)
        cache->stock_taken = 0;
    pthread_mutex_unlock(&cache->lock);
    return wants;
}

/* Returns a pinned spare that has no memory yet, or NULL if the stock needs no more. */
static Blob *make_stock(Cache *cache)
{
    pthread_mutex_lock(&cache->lock);
    const bool is_wanted = has_room_for_stock(cache) && cache->queues[QUEUE_SPARE].bytes < STOCK_BYTES;
    Blob *blob = is_wanted ? malloc(sizeof *blob) : NULL;
    if (blob) {
        *blob = (Blob){.bytes = cache->stock_class, .queue = QUEUE_SPARE};
        pin(cache, blob);
        cache->stats.used_bytes += cache_cost(blob->bytes);
    }
    pthread_mutex_unlock(&cache->lock);
    return blob;
}

void cache_restock(Cache *cache)
{
    Error ignored;
    for (Blob *blob = make_stock(cache); blob; blob = make_stock(cache)) {
        if (!give_memory(cache, blob, blob->bytes, &ignored))
            return;
        cache_unpin(cache, blob);
    }
}

void *blob_data(const Blob *blob)
{
    return blob->data;
}

/* Some readers take a piece twice, so the count can reach the size before the end has been read. */
bool blob_count_read(Blob *blob, uint64_t bytes, uint64_t size, bool reaches_end)
{
    if (reaches_end)
        blob->was_read_to_end = true;
    blob->bytes_read += bytes;
    return blob->bytes_read >= size && blob->was_read_to_end;
}

void cache_forget(Cache *cache, uint64_t owner)
{
    BlobList dropped = TAILQ_HEAD_INITIALIZER(dropped);
    pthread_mutex_lock(&cache->lock);
    for (int i = 0; i < QUEUES; i++) {
        Blob *blob = TAILQ_FIRST(&cache->queues[i].oldest_first);
        while (blob) {
            Blob *next = TAILQ_NEXT(blob, age);
            if (owner == ALL_OWNERS || blob->key.owner == owner)
                drop(cache, blob, &dropped);
            blob = next;
        }
    }
    unlock_and_free(cache, &dropped);
}

void cache_destroy(Cache *cache)
{
    fork_unwatch(&cache->fork_watch);
    cache_forget(cache, ALL_OWNERS);
    free(cache->buckets);
    free(cache);
}
