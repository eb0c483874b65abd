/* Finds the qfs mounts of this machine. */
#pragma once

#include <limits.h>
#include <stdbool.h>

/* Tells whether qfs is mounted on this real path. If so, `source` gets what was mounted there. */
bool mounts_find(const char *path, char source[PATH_MAX]);
