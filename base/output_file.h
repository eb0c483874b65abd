/* Writing files. Errors give the cause alone, and the caller adds the file. */
#pragma once

#include <stddef.h>

#include "base/error.h"

/* $TMPDIR, or else /var/tmp: /tmp is often in memory. */
const char *output_temporary_folder(void);
/* A file there that has no name, or -1. */
int output_open_temporary(Error *err);

/* On the descriptor's filesystem; UINT64_MAX where it gives no figures, and then the write will tell. */
uint64_t output_free_bytes(int fd, bool spares_others);
/* Whether a file of `size` bytes can grow by `more` and leave some space to others. */
bool output_check_room(int fd, uint64_t size, uint64_t more, Error *err);
bool output_write(int fd, const void *data, size_t bytes, Error *err);
