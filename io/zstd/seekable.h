/* Reads a seekable zstd file in place. */
#pragma once

#include "io/zstd/seek_table.h"

/* Tells whether each frame is small enough to be inflated for the sake of one page. */
bool seekable_suits(const SeekTable *table);
/* The table's frames must outlive the source. */
Source *seekable_open(const Source *compressed, const SeekTable *table, Arena *arena, Error *err);
