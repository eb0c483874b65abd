/* What a child needs after fork(). It has only the thread that forked, so it must not wait for the others, nor trust
 * what they were in the middle of. */
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#include "base/arena.h"

typedef struct ForkWatch {
    /* Runs in the child, before fork() returns there. */
    void (*reset)(void *context);
    void *context;
    /* Optional: a fork waits for it, so what it guards is whole in the child. It is never held across I/O. */
    pthread_mutex_t *held;
    LIST_ENTRY(ForkWatch) link;
} ForkWatch;

bool fork_watch(ForkWatch *watch, Error *err);
void fork_unwatch(ForkWatch *watch);

/* A mutex that a fork does not wait for, and that the child finds unlocked. Work under it must make its result known
 * last, so that the child can start it again. Lives as long as the arena. */
pthread_mutex_t *fork_safe_mutex(Arena *arena, Error *err);
