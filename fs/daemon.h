/* Puts the daemon in the background. The command returns only once the mount is usable, and with the right status. */
#pragma once

#include "base/error.h"

/* Keeps descriptors 0 to 2 from being given to a model's files. */
void daemon_reserve_descriptors(void);
/* Returns only in the child. The parent exits with 0 at daemon_detach(), or with EXIT_MOUNT_FAILED if the child
 * ends before that. Call before any thread is started. */
bool daemon_fork(Error *err);
/* Leaves the terminal, for syslog, and releases the parent. */
void daemon_detach(void);
