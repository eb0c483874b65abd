/* Writing decoded bytes to a descriptor. */
#pragma once

#include "lib/file.h"

/* Writes the whole file, and adds its bytes to the progress bar. `name` is for errors. If `is_new`, `fd` is an empty
 * file of ours, which may be written out of order. */
bool copy_file(const Runtime *runtime, const File *file, int fd, const char *name, bool is_new, Error *err);
