/* Inflates a whole zstd file, for those that cannot be read in place. */
#pragma once

#include "base/arith.h"
#include "io/zstd/seek_table.h"

/* If the file has a seek table, each frame is checked against it. */
Source *inflate_to_temporary(const Source *compressed, const SeekTable *table, Arena *arena, Error *err);

bool inflate_check_limit(const Source *compressed, uint64_t inflated_bytes, Error *err);
/* Fails with the meaning of a libzstd error code. */
bool inflate_explain(size_t code, Error *err);
/* Fails, and puts the file and the frame before the message that `err` has. */
bool inflate_blame(const Source *compressed, uint64_t frame_offset, Error *err);
