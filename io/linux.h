/* The calls for finding and opening files that only Linux has. */
#pragma once

#include <limits.h>

#include "base/error.h"

/* A handle is a descriptor that names a file without opening it: merely opening a FIFO can block, and opening a device
 * can act on it. On failure these two return -1 and set errno. */
int linux_open_handle(int folder, const char *name, bool must_be_folder);
int linux_open_for_reading(int handle);
/* Asks about the open file, which a swapped symlink cannot change afterwards. */
bool linux_real_path(int fd, char path[PATH_MAX], Error *err);
/* Tells whether a FUSE daemon serves the file. */
bool linux_is_on_fuse(int fd);
