/* Workers are threads that run optional work, such as read-ahead, in the order it was offered. */
#pragma once

#include <stddef.h>

#include "base/error.h"

typedef struct Workers Workers;

/* Each job is `job_bytes` of plain data. */
Workers *workers_start(unsigned threads, size_t job_bytes, void (*run)(void *context, const void *job), void *context,
                       Error *err);
/* Copies the job. Returns false if the queue is full or the workers have stopped. With `has_core_to_spare`, a worker
 * then waits a moment for the next job without sleeping. */
bool workers_offer(Workers *workers, const void *job, bool has_core_to_spare);
/* Drops the queued jobs and waits for the running ones. */
void workers_stop(Workers *workers);
/* Stops the workers, if they still run, and frees them. */
void workers_free(Workers *workers);
