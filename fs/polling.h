/* Lets one replier serve a busy reader alone, and without sleeping.
 *
 * Idle repliers normally sleep in read(), and the reader pays for waking one at each request. So while one reader sends
 * requests in quick succession, a single replier polls for them and the others are parked. One of those keeps watch:
 * it stands in if a request takes long, and sends all back to read() if the reader pauses. */
#pragma once

#include <linux/fuse.h>
#include <pthread.h>
#include <stdbool.h>

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    int connection;

    bool is_active;
    bool has_watcher;
    unsigned listeners; /* the threads that are between polling_before_read() and polling_after_read() */
    uint64_t taken_requests;

    /* The latest READ: the thread that sent it, when it came, and how soon the next must follow to keep the pace. */
    uint32_t reader;
    double read_at, allowed_seconds;
    double lead_seconds; /* how far the reader is ahead of that pace */
} Polling;

void polling_init(Polling *polling, int connection);
/* Returns when this thread should read the connection. */
void polling_before_read(Polling *polling);
/* `request` is the whole message, or NULL if the read failed. Polling needs a core that nothing else wants. */
void polling_after_read(Polling *polling, const struct fuse_in_header *request, bool has_spare_core);
