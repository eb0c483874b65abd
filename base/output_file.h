/* These functions write files and check that there is room. Errors give the cause alone, and the caller adds the file.
 */
#pragma once

#include <stddef.h>

#include "base/error.h"

/* Returns $TMPDIR, or else /var/tmp, since /tmp is often in memory. */
const char *output_temporary_folder(void);
/* Opens a file without a name in that folder. Returns its descriptor, or -1. */
int output_open_temporary(Error *err);

/* Returns the free space on the descriptor's filesystem. One that gives no figures yields UINT64_MAX, and then only the
 * write can tell. */
uint64_t output_free_bytes(int fd, bool spares_others);
/* Checks that a file of `size` bytes can grow by `more` and leave some space to others. */
bool output_check_room(int fd, uint64_t size, uint64_t more, Error *err);
bool output_write(int fd, const void *data, size_t bytes, Error *err);
