/* A zstd file as the bytes that it inflates to. */
#pragma once

#include "io/source.h"

/* A seekable file is read in place, a frame at a time. Any other is inflated once, into an unlinked temporary file. */
Source *zstd_source_open(const Source *compressed, Arena *arena, Error *err);
