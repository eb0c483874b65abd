/* Writes zstd's seekable format, which qfs reads in place and `zstd -d` restores. */
#pragma once

#include "base/progress.h"
#include "io/source.h"

/* Writes at the descriptor's position, and may leave part of a file if it fails. It adds the bytes of `in` to
 * `progress`. */
bool zstd_write_seekable(const Source *in, int fd, Progress *progress, Error *err);
