/* The scheduler against a storage in memory, which records its requests. */
#include <errno.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/arith.h"
#include "io/scheduler/scheduler.h"

/* cmocka has a fail() of its own. */
#undef fail
#include <cmocka.h>

enum { FILE_BYTES = (40 << 20) + 123, MAX_REQUESTS = 4096, THREADS = 4 };

typedef struct {
    Arena arena;
    Cache *cache;
    RemoteFile file;
    struct {
        unsigned stream;
        uint64_t offset, bytes;
    } requests[MAX_REQUESTS];
    atomic_size_t request_count;
    _Atomic uint64_t fetched_bytes;
    atomic_int running, most_running;
    atomic_int wanted_at_once; /* requests wait until so many have run at once */
    _Atomic uint64_t stalls_from, fails_from;
    atomic_bool is_cancelled;
    atomic_uchar version;
} Storage;

static uint8_t byte_at(const Storage *storage, uint64_t position)
{
    return (uint8_t)(position % 251 + storage->version);
}

static bool fetch(void *context, unsigned stream, uint64_t offset, void *out, size_t bytes, Error *err)
{
    Storage *storage = context;
    const size_t number = storage->request_count++ % MAX_REQUESTS;
    storage->requests[number].stream = stream;
    storage->requests[number].offset = offset;
    storage->requests[number].bytes = bytes;
    storage->fetched_bytes += bytes;
    const int running = ++storage->running;
    for (int seen = storage->most_running; seen < running;)
        atomic_compare_exchange_weak(&storage->most_running, &seen, running);
    while (!storage->is_cancelled &&
           (storage->most_running < storage->wanted_at_once || offset >= storage->stalls_from))
        usleep(100);
    const uint8_t version = storage->version;
    for (size_t i = 0; i < bytes; i++)
        ((uint8_t *)out)[i] = (uint8_t)((offset + i) % 251 + version);
    storage->running--;
    if (storage->is_cancelled || offset >= storage->fails_from)
        return fail_errno(err, ETIMEDOUT);
    return true;
}

static void cancel(void *context)
{
    ((Storage *)context)->is_cancelled = true;
}

static Storage *create(uint64_t cache_bytes, StorageCost cost)
{
    Error err;
    Storage *storage = calloc(1, sizeof *storage);
    storage->cache = cache_create(cache_bytes, &err);
    storage->stalls_from = UINT64_MAX;
    storage->fails_from = UINT64_MAX;
    storage->file = (RemoteFile){
        .scheduler = scheduler_create(storage->cache, cache_new_id(), &storage->arena, &err),
        .cost = cost,
        .size = FILE_BYTES,
        .context = storage,
        .fetch = fetch,
        .cancel = cancel,
    };
    return storage;
}

static void destroy(Storage *storage)
{
    scheduler_close(&storage->file);
    assert_int_equal(storage->running, 0);
    arena_free(&storage->arena);
    cache_destroy(storage->cache);
    free(storage);
}

static bool reads_right(Storage *storage, uint64_t offset, size_t bytes)
{
    Error err;
    uint8_t *out = malloc(bytes);
    bool is_right = scheduler_read(&storage->file, offset, out, bytes, &err);
    /* The check samples the bytes, and takes every one near the end. */
    enum { SAMPLE_STEP = 997 };
    for (size_t i = 0; is_right && i < bytes; i += i + SAMPLE_STEP < bytes ? SAMPLE_STEP : 1)
        is_right = out[i] == byte_at(storage, offset + i);
    free(out);
    return is_right;
}

static const StorageCost web = {.request_bytes = 4 << 20, .requests = 3};
static const StorageCost streamed = {.request_bytes = 1 << 20, .requests = MAX_STREAMS, .gap_bytes = 8 << 20};

static void small_announcements_share_requests_which_run_at_once(void **state)
{
    (void)state;
    Storage *storage = create(256 * MIB, web);
    storage->wanted_at_once = 3;
    for (uint64_t offset = 0; offset < 24 * MIB; offset += 4 * KIB)
        scheduler_announce(&storage->file, offset, 4 * KIB, false);
    assert_int_equal(storage->request_count, 0);
    for (uint64_t offset = 0; offset < 24 * MIB; offset += 96 * KIB)
        assert_true(reads_right(storage, offset, 96 * KIB));
    assert_int_equal(storage->request_count, 6);
    assert_int_equal(storage->fetched_bytes, 24 * MIB);
    assert_int_equal(storage->most_running, 3);
    destroy(storage);
}

static void a_read_that_was_not_announced_fetches_only_its_blocks(void **state)
{
    (void)state;
    Storage *storage = create(256 * MIB, web);
    assert_true(reads_right(storage, 10 * MIB + 5, 10));
    assert_true(reads_right(storage, 10 * MIB + 500, 10));
    assert_true(reads_right(storage, FILE_BYTES - 3, 3));
    assert_int_equal(storage->request_count, 2);
    assert_int_equal(storage->fetched_bytes, 64 * KIB + 123);
    destroy(storage);
}

static void what_is_fetched_on_credit_stays_small(void **state)
{
    (void)state;
    Storage *storage = create(256 * MIB, web);
    for (uint64_t offset = 36 * MIB; offset; offset -= 6 * MIB) {
        scheduler_announce(&storage->file, offset, MIB, true);
        assert_true(reads_right(storage, offset, MIB));
    }
    scheduler_close(&storage->file);
    assert_in_range(storage->fetched_bytes, 7 * MIB, 6 * MIB + 6 * MIB / 8 + 4 * MIB);
    destroy(storage);
}

static void each_stream_goes_forwards_and_reads_through_a_gap(void **state)
{
    (void)state;
    Storage *storage = create(256 * MIB, streamed);
    for (uint64_t offset = 0; offset < 10 * MIB; offset += 2 * MIB) {
        assert_true(reads_right(storage, offset, MIB));
        assert_true(reads_right(storage, 25 * MIB + offset, MIB));
    }
    assert_true(reads_right(storage, MIB, MIB));
    uint64_t positions[MAX_STREAMS] = {0, 25 * MIB};
    for (size_t i = 0; i < storage->request_count; i++) {
        assert_int_equal(storage->requests[i].offset, positions[storage->requests[i].stream]);
        positions[storage->requests[i].stream] += storage->requests[i].bytes;
    }
    assert_int_equal(storage->fetched_bytes, 18 * MIB);
    destroy(storage);
}

static void a_failure_reaches_its_reader_and_passes(void **state)
{
    (void)state;
    Storage *storage = create(256 * MIB, web);
    storage->fails_from = 4 * MIB;
    scheduler_announce(&storage->file, 0, 12 * MIB, false);
    assert_true(reads_right(storage, 0, 4 * MIB));
    Error err;
    char byte;
    assert_false(scheduler_read(&storage->file, 5 * MIB, &byte, 1, &err));
    assert_int_equal(err.number, ETIMEDOUT);
    storage->fails_from = UINT64_MAX;
    assert_true(reads_right(storage, 4 * MIB, 8 * MIB));
    destroy(storage);
}

static void closing_ends_requests_that_nobody_waits_for(void **state)
{
    (void)state;
    Storage *storage = create(256 * MIB, web);
    storage->stalls_from = 4 * MIB;
    scheduler_announce(&storage->file, 0, FILE_BYTES, false);
    assert_true(reads_right(storage, 0, MIB));
    scheduler_close(&storage->file);
    assert_true(storage->is_cancelled);
    assert_in_range(storage->request_count, 3, 4);
    destroy(storage);
}

static void nothing_old_is_read_after_a_change(void **state)
{
    (void)state;
    Storage *storage = create(256 * MIB, web);
    assert_true(reads_right(storage, 0, MIB));
    storage->version++;
    assert_false(reads_right(storage, 0, MIB));
    scheduler_invalidate(&storage->file);
    assert_true(reads_right(storage, 0, MIB));
    destroy(storage);
}

static void a_scan_reuses_its_memory(void **state)
{
    (void)state;
    Storage *storage = create(32 * MIB, web);
    for (uint64_t offset = 0; offset + MIB < FILE_BYTES; offset += MIB)
        assert_true(reads_right(storage, offset, MIB));
    assert_in_range(cache_stats(storage->cache).used_bytes, 8 * MIB, 12 * MIB);
    destroy(storage);
}

static void *read_anywhere(void *context)
{
    static atomic_uint seeds;
    Storage *storage = context;
    unsigned seed = seeds++;
    for (int i = 0; i < 30; i++) {
        const uint64_t offset = (uint64_t)rand_r(&seed) % FILE_BYTES;
        const uint64_t bytes = min_u64((uint64_t)rand_r(&seed) % (300 * KIB) + 1, FILE_BYTES - offset);
        if (i % 3)
            scheduler_announce(&storage->file, offset, bytes, i % 2);
        if (!reads_right(storage, offset, bytes))
            return NULL;
    }
    return storage;
}

static void threads_read_anywhere_under_any_cache(void **state)
{
    (void)state;
    const uint64_t cache_sizes[] = {0, 300 * KIB, 64 * MIB};
    for (size_t i = 0; i < 2 * COUNT_OF(cache_sizes); i++) {
        Storage *storage = create(cache_sizes[i / 2], i % 2 ? web : streamed);
        pthread_t threads[THREADS];
        for (size_t j = 0; j < THREADS; j++)
            assert_int_equal(pthread_create(&threads[j], NULL, read_anywhere, storage), 0);
        for (size_t j = 0; j < THREADS; j++) {
            void *result;
            pthread_join(threads[j], &result);
            assert_non_null(result);
        }
        assert_in_range(storage->most_running, 1, storage->file.cost.requests);
        destroy(storage);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(small_announcements_share_requests_which_run_at_once),
        cmocka_unit_test(a_read_that_was_not_announced_fetches_only_its_blocks),
        cmocka_unit_test(what_is_fetched_on_credit_stays_small),
        cmocka_unit_test(each_stream_goes_forwards_and_reads_through_a_gap),
        cmocka_unit_test(a_failure_reaches_its_reader_and_passes),
        cmocka_unit_test(closing_ends_requests_that_nobody_waits_for),
        cmocka_unit_test(nothing_old_is_read_after_a_change),
        cmocka_unit_test(a_scan_reuses_its_memory),
        cmocka_unit_test(threads_read_anywhere_under_any_cache),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
