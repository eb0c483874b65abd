/* These attributes free memory and close descriptors at the end of a scope. */
#pragma once

#include <stdlib.h>
#include <unistd.h>

static inline void scope_free(void *pointer)
{
    free(*(void **)pointer);
}

static inline void scope_close(const int *fd)
{
    if (*fd >= 0)
        close(*fd);
}

/* Hands the descriptor on, so that its scope no longer closes it. */
static inline int scope_take_fd(int *fd)
{
    const int taken = *fd;
    *fd = -1;
    return taken;
}

#define AUTO_FREE __attribute__((cleanup(scope_free)))
#define AUTO_CLOSE __attribute__((cleanup(scope_close)))
