/* The threads that take requests from the kernel. One is always free to take the next, or parked for a moment (see
 * polling.h). Unlike libfuse's own loop, they read into shared memory, so that the guard can see the requests. */
#pragma once

#include <signal.h>

#include "fs/backlog.h"
#include "fs/operations.h"
#include "fs/polling.h"

enum {
    FIRST_REPLIERS = MOST_RUNNING_IN_QUEUE + 2,
    MOST_REPLIERS = MOST_RUNNING + 2,
    REQUEST_BYTES = LARGEST_REQUEST + 8192
};

/* A replier sends this to the process when backlog_release_callers() has something to look at. */
#define INTERRUPT_SIGNAL SIGUSR2

/* Only the first page of each buffer is ever touched. */
typedef struct {
    union RequestBuffer {
        struct fuse_in_header header;
        char bytes[REQUEST_BYTES];
    } buffers[MOST_REPLIERS];
    Backlog backlog;
} TakenRequests;

typedef struct Repliers {
    Filesystem *filesystem;
    TakenRequests *taken;
    pthread_mutex_t lock; /* for starting a thread */
    struct Replier {
        pthread_t thread;
        struct Repliers *all;
    } threads[MOST_REPLIERS];
    Polling polling;
    unsigned count;
    atomic_uint idle;
    atomic_bool is_stopping;
} Repliers;

/* Maps the buffers, and answers the kernel's first request, after which the mount is usable. */
bool repliers_connect(Repliers *repliers, Filesystem *filesystem, Error *err);
/* When the connection ends, they send the process SIGHUP. */
bool repliers_start(Repliers *repliers, Error *err);
/* Lets them finish the requests that they have taken. */
void repliers_stop(Repliers *repliers);
