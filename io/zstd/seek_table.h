/* The table that ends a file in zstd's seekable format. It is a skippable frame, so other readers pass over it.
 *
 *     u32 0x184D2A5E, u32 size of the rest
 *     for each frame: u32 stored size, u32 inflated size, and with checksums u32 low half of XXH64(inflated bytes)
 *     u32 frames, u8 flags (bit 7: checksums; bits 2 to 6: zero), u32 0x8F92EAB1 */
#pragma once

#include "io/source.h"

typedef struct {
    uint64_t stored_offset, offset; /* in the file, and in what it inflates to */
    uint32_t stored_bytes, bytes, checksum;
} Frame;

typedef struct {
    Frame *frames; /* NULL if the file has no table */
    size_t count;
    uint64_t bytes; /* of all frames, inflated */
    bool has_checksums;
} SeekTable;

/* Checks that the frames tile the file up to the table. A file without a table is no failure. */
bool seek_table_read(const Source *compressed, Arena *arena, SeekTable *table, Error *err);
/* Finds the frame that holds an inflated byte. */
const Frame *seek_table_find(const SeekTable *table, uint64_t offset);
/* Compares what a frame inflated to with its entry. `hash` is the XXH64 of those bytes. */
bool seek_table_check_frame(const SeekTable *table, const Frame *frame, uint64_t bytes, uint64_t hash, Error *err);

/* Gives the stored bytes of a table with checksums. */
const uint8_t *seek_table_encode(const Frame *frames, size_t count, Arena *arena, size_t *bytes, Error *err);
