/* A second process that frees the readers if the daemon is killed in the middle of a push.
 *
 * A push waits, uninterruptibly, for any page that a pending READ has locked. If the daemon is killed then, nobody
 * answers that READ; the pushing thread cannot exit, so /dev/fuse stays open and the kernel never gives up either.
 * The guard holds the same connection and answers with errors until the daemon is gone. It needs no privilege. */
#pragma once

#include "fs/repliers.h"

/* Call from the main thread, before any other is started. */
bool guard_start(const Repliers *repliers, Error *err);
/* Ends the guard, once no push is in progress. */
void guard_stop(void);
