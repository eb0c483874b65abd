/* Tests the cache's order of eviction, its pins and reservations, and fills by several threads. */
#include <pthread.h>
#include <setjmp.h>
#include <stdatomic.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

#include "cache/cache.h"

/* cmocka has a fail() of its own. */
#undef fail
#include <cmocka.h>

enum { SIZE = 64 << 10, ROOM = 8, THREADS = 8, FILL_BYTE = 7 };

static Cache *cache;
static atomic_int fills, running, most_running;
static pthread_barrier_t meeting;

static int set_up(void **state)
{
    (void)state;
    fills = 0;
    running = 0;
    most_running = 0;
    cache = cache_create(ROOM * cache_cost(SIZE), &(Error){0});
    return cache ? 0 : 1;
}

static int tear_down(void **state)
{
    (void)state;
    cache_destroy(cache);
    return 0;
}

/* The context is a function to call first, which may fail the fill. */
static bool fill(void *context, void *data, Error *err)
{
    fills++;
    memset(data, FILL_BYTE, SIZE);
    bool (*first)(void) = (bool (*)(void))context;
    if (first && !first())
        return fail_as(err, ERROR_DAMAGED, "no");
    return true;
}

static BlobKey key_of(uint64_t index)
{
    return (BlobKey){.owner = 1, .item = 1, .index = index};
}

static Blob *pin(uint64_t index, bool (*first)(void))
{
    return cache_get(cache, key_of(index), SIZE, fill, (void *)first, &(Error){0});
}

/* Returns whether the blob had to be filled. */
static bool touch(uint64_t index, BlobUse use)
{
    bool must_fill;
    Blob *blob = cache_claim(cache, key_of(index), SIZE, use, &must_fill, &(Error){0});
    if (must_fill)
        cache_publish(cache, blob, true);
    cache_unpin(cache, blob);
    return must_fill;
}

/* Returns how many threads gave a result other than NULL. */
static int run_threads(void *(*body)(void *))
{
    pthread_t threads[THREADS];
    int indices[THREADS];
    int successes = 0;
    for (int i = 0; i < THREADS; i++) {
        indices[i] = i;
        pthread_create(&threads[i], NULL, body, &indices[i]);
    }
    for (int i = 0; i < THREADS; i++) {
        void *result;
        pthread_join(threads[i], &result);
        if (result)
            successes++;
    }
    return successes;
}

static void evicts_the_least_recently_used(void **state)
{
    (void)state;
    for (int i = 0; i < ROOM; i++)
        assert_true(touch(i, BLOB_REUSED));
    assert_false(touch(0, BLOB_REUSED));
    assert_true(touch(ROOM, BLOB_REUSED));
    assert_false(touch(0, BLOB_REUSED));
    assert_true(touch(1, BLOB_REUSED));
    const CacheStats stats = cache_stats(cache);
    assert_int_equal(stats.used_bytes, stats.capacity_bytes);
    assert_int_equal(stats.hits, 2);
    assert_int_equal(stats.misses, ROOM + 2);
    assert_int_equal(stats.evictions, 2);
}

static void finds_only_what_is_filled(void **state)
{
    (void)state;
    const BlobKey key = key_of(0);
    bool must_fill;
    assert_null(cache_find(cache, key));
    Blob *blob = cache_claim(cache, key, SIZE, BLOB_REUSED, &must_fill, &(Error){0});
    assert_null(cache_find(cache, key));
    cache_publish(cache, blob, true);
    cache_unpin(cache, blob);
    assert_ptr_equal(cache_find(cache, key), blob);
    for (int i = 1; i <= ROOM; i++)
        touch(i, BLOB_REUSED);
    assert_true(cache_has(cache, key));
    cache_unpin(cache, blob);
}

static void abandons_only_what_nobody_waits_for(void **state)
{
    (void)state;
    bool must_fill;
    Blob *unwanted = cache_claim(cache, key_of(0), SIZE, BLOB_AHEAD, &must_fill, &(Error){0});
    assert_true(cache_abandon(cache, unwanted));
    cache_unpin(cache, unwanted);
    assert_true(touch(0, BLOB_REUSED));

    Blob *awaited = cache_claim(cache, key_of(1), SIZE, BLOB_AHEAD, &must_fill, &(Error){0});
    assert_ptr_equal(cache_claim(cache, key_of(1), SIZE, BLOB_REUSED, &must_fill, &(Error){0}), awaited);
    assert_false(cache_abandon(cache, awaited));
    cache_publish(cache, awaited, true);
    assert_true(cache_wait(cache, awaited));
    cache_unpin(cache, awaited);
    cache_unpin(cache, awaited);
}

static void a_scan_leaves_the_rest(void **state)
{
    (void)state;
    for (int i = 0; i < 1000; i++)
        touch(i, i < ROOM / 2 ? BLOB_REUSED : BLOB_SPENT);
    for (int i = 0; i < ROOM / 2; i++)
        assert_false(touch(i, BLOB_REUSED));
}

static void a_late_read_ahead_leaves_the_rest(void **state)
{
    (void)state;
    for (int i = 0; i < 1000; i++) {
        touch(i, i < ROOM / 2 ? BLOB_REUSED : BLOB_SPENT);
        touch(i, BLOB_AHEAD);
    }
    for (int i = 0; i < ROOM / 2; i++)
        assert_false(touch(i, BLOB_REUSED));
}

/* A scan's pages are smaller than the strips that they are decoded from. */
static void spent_memory_waits_for_its_own_kind(void **state)
{
    (void)state;
    enum { STRIP_BYTES = 4 * SIZE, STRIPS = 4 };
    cache_destroy(cache);
    cache = cache_create(64 << 20, &(Error){0});
    uint64_t used_after_first_round = 0;
    for (uint64_t round = 0; round < 5; round++) {
        for (uint64_t i = 0; i < STRIPS; i++) {
            bool must_fill;
            const BlobKey key = {.owner = 1, .item = 2, .index = round * STRIPS + i};
            Blob *strip = cache_claim(cache, key, STRIP_BYTES, BLOB_AHEAD, &must_fill, &(Error){0});
            cache_publish(cache, strip, true);
            cache_unpin(cache, strip);
        }
        for (uint64_t i = 0; i < STRIPS; i++)
            cache_retire(cache, (BlobKey){.owner = 1, .item = 2, .index = round * STRIPS + i});
        for (uint64_t page = 0; page < 100; page++)
            touch(100 * round + page, BLOB_SPENT);
        assert_true(cache_has(cache, (BlobKey){.owner = 1, .item = 2, .index = round * STRIPS}));
        if (round == 0)
            used_after_first_round = cache_stats(cache).used_bytes;
        assert_int_equal(cache_stats(cache).used_bytes, used_after_first_round);
    }
}

static void a_blob_is_read_through_only_with_its_end(void **state)
{
    (void)state;
    Blob *in_order = pin(0, NULL);
    assert_false(blob_count_read(in_order, SIZE / 2, SIZE, false));
    assert_false(blob_count_read(in_order, SIZE / 2, SIZE, false));
    assert_true(blob_count_read(in_order, SIZE / 2, SIZE, true));
    cache_unpin(cache, in_order);

    Blob *backwards = pin(1, NULL);
    assert_false(blob_count_read(backwards, SIZE / 2, SIZE, true));
    assert_true(blob_count_read(backwards, SIZE / 2, SIZE, false));
    cache_unpin(cache, backwards);
}

static void a_pinned_blob_stays(void **state)
{
    (void)state;
    Blob *blob = pin(0, NULL);
    for (int i = 1; i < 100; i++)
        touch(i, BLOB_REUSED);
    assert_false(touch(0, BLOB_REUSED));
    cache_unpin(cache, blob);
}

static void an_oversized_blob_is_freed_after_use(void **state)
{
    (void)state;
    Blob *blob = cache_scratch(cache, 4 * cache_capacity(cache), &(Error){0});
    assert_true(cache_stats(cache).used_bytes > cache_capacity(cache));
    cache_unpin(cache, blob);
    assert_int_equal(cache_stats(cache).used_bytes, 0);
}

static bool wait_for_every_thread(void)
{
    while (cache_stats(cache).hits < THREADS - 1)
        usleep(100);
    return true;
}

static bool fail_the_first_time(void)
{
    return wait_for_every_thread() && fills > 1;
}

static bool meet_the_other_fills(void)
{
    pthread_barrier_wait(&meeting);
    return true;
}

static void *read_blob(uint64_t index, bool (*first)(void))
{
    Blob *blob = pin(index, first);
    if (!blob)
        return NULL;
    const bool is_right = ((const char *)blob_data(blob))[SIZE - 1] == FILL_BYTE;
    cache_unpin(cache, blob);
    return is_right ? cache : NULL;
}

static void *share_a_blob(void *index)
{
    (void)index;
    return read_blob(0, wait_for_every_thread);
}

static void *share_a_failing_blob(void *index)
{
    (void)index;
    return read_blob(0, fail_the_first_time);
}

static void *fill_own_blob(void *index)
{
    const int *own_index = index;
    return read_blob((uint64_t)*own_index, meet_the_other_fills);
}

static void concurrent_misses_share_one_fill(void **state)
{
    (void)state;
    assert_int_equal(run_threads(share_a_blob), THREADS);
    assert_int_equal(fills, 1);
}

static void a_failure_costs_only_its_own_thread(void **state)
{
    (void)state;
    assert_int_equal(run_threads(share_a_failing_blob), THREADS - 1);
    assert_int_equal(fills, 2);
}

/* Under a lock, the fills could never meet. */
static void fills_run_at_the_same_time(void **state)
{
    (void)state;
    pthread_barrier_init(&meeting, NULL, THREADS);
    assert_int_equal(run_threads(fill_own_blob), THREADS);
}

static void *reserve_too_much(void *index)
{
    cache_reserve(cache, 2 * cache_capacity(cache));
    const int now_running = ++running;
    if (now_running > most_running)
        most_running = now_running;
    usleep(1000);
    running--;
    cache_unreserve(cache, 2 * cache_capacity(cache));
    return index;
}

static void oversized_reservations_run_alone(void **state)
{
    (void)state;
    run_threads(reserve_too_much);
    assert_int_equal(most_running, 1);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(evicts_the_least_recently_used),       TEST(a_scan_leaves_the_rest),
        TEST(a_late_read_ahead_leaves_the_rest),    TEST(a_pinned_blob_stays),
        TEST(an_oversized_blob_is_freed_after_use), TEST(concurrent_misses_share_one_fill),
        TEST(a_failure_costs_only_its_own_thread),  TEST(fills_run_at_the_same_time),
        TEST(oversized_reservations_run_alone),     TEST(finds_only_what_is_filled),
        TEST(spent_memory_waits_for_its_own_kind),  TEST(a_blob_is_read_through_only_with_its_end),
        TEST(abandons_only_what_nobody_waits_for),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
