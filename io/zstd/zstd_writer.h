/* Writes zstd's seekable format, which qfs reads in place and `zstd -d` restores. */
#pragma once

#include "io/source.h"

/* Writes at the descriptor's position, and may leave part of a file if it fails. `progress`, unless NULL, gets the
 * bytes of `in` that each frame adds. */
bool zstd_write_seekable(const Source *in, int fd, void (*progress)(void *context, uint64_t bytes), void *context,
                         Error *err);
