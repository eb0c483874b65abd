/* Reports the progress of long work to a callback, which can also cancel it. */
#pragma once

#include <stdint.h>

#include "base/error.h"

typedef struct {
    /* Optional. Returns false to cancel. */
    bool (*report)(void *user, const char *stage, uint64_t done, uint64_t total);
    void *user;
    const char *stage;
    uint64_t done, total;
} Progress;

void progress_begin(Progress *progress, const char *stage, uint64_t total);
/* Fails if the work is cancelled. One thread at a time may call it. `progress` may be NULL. */
bool progress_add(Progress *progress, uint64_t amount, Error *err);
