/* Starts a thread of the library's own. */
#pragma once

#include <pthread.h>
#include <signal.h>
#include <stdbool.h>

/* The thread blocks every signal, since those are meant for the caller's threads. */
static inline bool thread_start(pthread_t *thread, void *(*body)(void *context), void *context)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const bool has_started = !pthread_create(thread, NULL, body, context);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return has_started;
}
