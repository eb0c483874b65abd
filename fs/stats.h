/* The counters and latest errors that the mount shows in stats.json. The functions are thread-safe. */
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#include "io/open_state.h"

enum { KEPT_ERRORS = 8 };

/* The text as it was when a reader opened it. */
typedef struct Snapshot {
    char *text;
    LIST_ENTRY(Snapshot) link;
} Snapshot;

typedef struct {
    pthread_mutex_t lock;
    LIST_HEAD(, Snapshot) snapshots;
    Error errors[KEPT_ERRORS];
    uint64_t error_count;
    _Atomic uint64_t reads, pushed_bytes;
} Stats;

/* Keeps and logs the error, unless it is among the latest already. */
void stats_report(Stats *stats, const Error *error);
/* Gives the text of stats.json, which the caller frees. */
char *stats_write(Stats *stats, OpenState *open_state, Error *err);

Snapshot *stats_open(Stats *stats, OpenState *open_state, Error *err);
void stats_close(Stats *stats, Snapshot *snapshot);
/* Frees the snapshots that are left, once no thread uses them. A mount can end with files open, or before the kernel
 * has said that they are closed. */
void stats_close_all(Stats *stats);
