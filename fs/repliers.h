/* The threads that take requests from the kernel. They read into shared memory, which libfuse's own loop does not,
 * so that the guard can tell which requests a dead daemon left unanswered. */
#pragma once

#include "fs/operations.h"

enum { REPLIERS = 10, REQUEST_BYTES = LARGEST_REQUEST + 8192 };

/* Only the first page of each buffer is ever touched. */
typedef struct {
    char buffers[REPLIERS][REQUEST_BYTES];
} RequestBuffers;

typedef struct {
    struct fuse_session *session;
    RequestBuffers *requests;
    struct Replier {
        pthread_t thread;
        struct fuse_session *session;
        char *buffer;
    } threads[REPLIERS];
    unsigned count;
} Repliers;

/* Maps the buffers, and answers the kernel's first request, after which the mount is usable. */
bool repliers_connect(Repliers *repliers, struct fuse_session *session, Error *err);
/* When the connection ends, they send the process SIGHUP. */
bool repliers_start(Repliers *repliers, Error *err);
/* Lets each finish the request that it has. */
void repliers_stop(Repliers *repliers);
