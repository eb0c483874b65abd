/* stats.json. Thread-safe. */
#pragma once

#include <pthread.h>

#include "formats/runtime.h"

enum { KEPT_ERRORS = 8 };

typedef struct {
    pthread_mutex_t lock;
    Error errors[KEPT_ERRORS];
    uint64_t error_count;
    _Atomic uint64_t reads, pushed_bytes;
} Stats;

/* Keeps and logs the error, unless it is among the latest already. */
void stats_report(Stats *stats, const Error *error);
/* The text, to be freed. */
char *stats_write(Stats *stats, Runtime *runtime, Error *err);
