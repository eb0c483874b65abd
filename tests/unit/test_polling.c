/* The connection is a pipe. Each test begins as if a reader had earned polling, so none depends on how fast it runs. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <unistd.h>

#include <cmocka.h>

#include "fs/polling.h"

enum { READER = 7, PARKED_THREADS = 3 };

static Polling polling;
static int ends[2];

static int set_up(void **state)
{
    (void)state;
    if (pipe(ends) != 0)
        return 1;
    polling_init(&polling, ends[0]);
    polling.is_active = true;
    polling.reader = READER;
    polling.lead_seconds = 1;
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    close(ends[0]);
    close(ends[1]);
    return 0;
}

static void take_read(uint32_t reader, bool has_spare_core)
{
    const struct {
        struct fuse_in_header header;
        struct fuse_read_in read;
    } request = {.header = {.opcode = FUSE_READ, .pid = reader}, .read = {.size = 4096}};
    polling_before_read(&polling);
    polling_after_read(&polling, &request.header, has_spare_core);
}

static void one_reader_keeps_it_going(void **state)
{
    (void)state;
    take_read(READER, true);
    assert_true(polling.is_active);
}

static void another_reader_ends_it(void **state)
{
    (void)state;
    take_read(READER + 1, true);
    assert_false(polling.is_active);
}

static void readers_that_cannot_be_told_apart_end_it(void **state)
{
    (void)state;
    polling.reader = 0;
    take_read(0, true);
    assert_false(polling.is_active);
}

static void it_ends_without_a_spare_core(void **state)
{
    (void)state;
    take_read(READER, false);
    assert_false(polling.is_active);
}

static void a_slow_pace_ends_it(void **state)
{
    (void)state;
    for (int i = 0; i < 10; i++) {
        usleep(3000);
        take_read(READER, true);
    }
    assert_false(polling.is_active);
}

static void *become_listener(void *context)
{
    polling_before_read(&polling);
    return context;
}

static void a_pause_sends_every_thread_back(void **state)
{
    (void)state;
    polling_before_read(&polling);
    pthread_t threads[PARKED_THREADS];
    for (size_t i = 0; i < PARKED_THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, become_listener, NULL), 0);
    for (size_t i = 0; i < PARKED_THREADS; i++)
        pthread_join(threads[i], NULL);
    assert_false(polling.is_active);
    assert_int_equal(polling.listeners, PARKED_THREADS + 1);
}

/* Takes a request and never comes back for another, as if its source hung. */
static void *hang_on_a_request(void *context)
{
    polling_before_read(&polling);
    polling_after_read(&polling, &(struct fuse_in_header){.opcode = FUSE_LOOKUP}, true);
    return context;
}

static void parked_threads_stand_in_for_those_that_hang(void **state)
{
    (void)state;
    polling_before_read(&polling);
    pthread_t threads[PARKED_THREADS];
    for (size_t i = 0; i < PARKED_THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, hang_on_a_request, NULL), 0);
    usleep(500);
    polling_after_read(&polling, &(struct fuse_in_header){.opcode = FUSE_LOOKUP}, true);
    for (size_t i = 0; i < PARKED_THREADS; i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(polling.taken_requests, PARKED_THREADS + 1);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(one_reader_keeps_it_going),
        TEST(another_reader_ends_it),
        TEST(readers_that_cannot_be_told_apart_end_it),
        TEST(it_ends_without_a_spare_core),
        TEST(a_slow_pace_ends_it),
        TEST(a_pause_sends_every_thread_back),
        TEST(parked_threads_stand_in_for_those_that_hang),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
