/* The requests that may have to wait for a source, from when they are taken until they are answered.
 *
 * Each has a queue, such as the reads of one variant. Only a few of a queue run at once and the others wait without a
 * thread, so a source that hangs holds up nothing else. The backlog is in shared memory, so that the guard can tell
 * which requests a dead daemon left unanswered. */
#pragma once

#include <linux/fuse.h>
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/queue.h>

enum { MOST_RUNNING_IN_QUEUE = 10, MOST_RUNNING = 62, BACKLOG_REQUESTS = 4096 };

typedef struct Request {
    union {
        struct fuse_in_header header;
        char bytes[sizeof(struct fuse_in_header) + 320]; /* enough for any name that the tree has */
    };
    uintptr_t queue;
    double interrupted_at; /* 0 unless its caller has a signal, and it is not yet answered */
    TAILQ_ENTRY(Request) link;
} Request;

typedef struct {
    pthread_mutex_t lock;
    int connection;
    TAILQ_HEAD(RequestList, Request) running, waiting, spare;
    bool is_closed;
    size_t used; /* how many of `requests` have ever been taken */
    Request requests[BACKLOG_REQUESTS];
} Backlog;

/* The backlog's memory must be all zeros. */
void backlog_init(Backlog *backlog, int connection);

typedef enum { ADMITTED_TO_RUN, ADMITTED_TO_WAIT, NOT_ADMITTED } Admission;
/* Keeps a copy, and sets `*admitted` if that is to run now. If there is no room, the caller just runs the request. */
Admission backlog_admit(Backlog *backlog, const struct fuse_in_header *header, uintptr_t queue, Request **admitted);
/* Returns a request that waited, and that the caller is to run now; or NULL. */
Request *backlog_finish(Backlog *backlog, Request *request);

/* Takes a FUSE_INTERRUPT. Returns whether backlog_release_callers() now has something to look at. */
bool backlog_interrupt(Backlog *backlog, const struct fuse_in_header *interrupt);
/* Answers the interrupted requests whose callers were told to stop. Returns whether to call it again soon. */
bool backlog_release_callers(Backlog *backlog);
/* Answers every request with an error, from now on too. */
void backlog_close(Backlog *backlog);

/* Answers with an errno. The kernel ignores an answer to a request that has one already. */
void request_refuse(int connection, const struct fuse_in_header *header, int number);
