/* Waits a moment without sleeping. Putting a thread to sleep and waking it costs tens of microseconds, and more in a
 * virtual machine, which is as long as much of the work that threads hand to each other. */
#pragma once

#include <sched.h>
#include <stdbool.h>

#include "base/clock.h"

/* Returns when `is_ready` holds, or after `seconds`. Meanwhile any other thread that wants this core gets it. */
static inline void spin_until(bool (*is_ready)(const void *context), const void *context, double seconds)
{
    const double deadline = clock_seconds() + seconds;
    while (!is_ready(context) && clock_seconds() < deadline)
        sched_yield();
}
