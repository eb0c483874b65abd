/* A pool's threads help any caller that has work to share. They start when first needed, also in a forked child. */
#pragma once

#include "base/error.h"

typedef struct Pool Pool;

Pool *pool_create(unsigned helpers, Error *err);
void pool_destroy(Pool *pool);

/* Runs `body` on this thread, and on up to `threads` - 1 helpers as they become free. `body` takes work until none is
 * left, so this waits only for helpers that have begun, and may be called from within a `body`. */
void pool_run(Pool *pool, unsigned threads, void (*body)(void *context), void *context);
