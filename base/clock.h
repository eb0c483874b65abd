/* Reads the system's clocks, in seconds. */
#pragma once

#include <time.h>

static inline double seconds_on(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* Returns the time since some fixed moment. */
static inline double clock_seconds(void)
{
    return seconds_on(CLOCK_MONOTONIC);
}

/* Returns the time that this thread has spent on a CPU. */
static inline double clock_cpu_seconds(void)
{
    return seconds_on(CLOCK_THREAD_CPUTIME_ID);
}
