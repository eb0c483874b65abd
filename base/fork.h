/* Resets shared state in the child after fork(). The child has only the thread that forked, so it must not wait for the
 * others, nor trust what they were in the middle of. */
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#include "base/arena.h"

typedef struct ForkWatch {
    /* Runs in the child, before fork() returns there. */
    void (*reset)(void *context);
    void *context;
    /* A fork waits for this optional lock, so what it guards is whole in the child. It is never held across I/O. */
    pthread_mutex_t *held;
    LIST_ENTRY(ForkWatch) link;
} ForkWatch;

bool fork_watch(ForkWatch *watch, Error *err);
void fork_unwatch(ForkWatch *watch);

/* Returns a mutex that a fork does not wait for, and that the child finds unlocked. Work under it must publish its
 * result last, so that the child can start it again. The mutex lives as long as the arena. */
pthread_mutex_t *fork_safe_mutex(Arena *arena, Error *err);
