/* Runs a mounted daemon: starts its threads, waits for the end, and stops them. */
#pragma once

#include <signal.h>

#include "fs/arguments.h"
#include "fs/operations.h"

/* Call before mounting. From then on a signal waits for service_run(), so none can leave a stale mount. */
void service_hold_signals(void);
/* Serves until it is unmounted or a signal comes. If a thread is then stuck on a source, it unmounts and exits. */
bool service_run(Filesystem *fs, const Arguments *arguments, Error *err);
