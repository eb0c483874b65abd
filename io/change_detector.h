/* Keeps hashes of a few ranges that were read from a file. When the file's ctime moves, they tell a chmod, a link or a
 * rename from an overwrite that put the mtime back. It is not thread-safe. */
#pragma once

#include "base/arena.h"

enum { MOST_SUMMED_RANGES = 256, LONGEST_SUMMED_BYTES = 256 << 10 };

/* A zeroed detector is empty. It keeps every read at first, and then an ever thinner sample of them all. */
typedef struct {
    struct SummedRange {
        uint64_t offset, sum;
        size_t bytes;
    } * ranges;
    size_t count, capacity;
    uint64_t reads;
    unsigned thinning; /* it keeps one read in 2^thinning */
} ChangeDetector;

/* Records a read, unless there is no memory for that. The first few reads are never dropped. */
void change_detector_note(ChangeDetector *detector, uint64_t offset, const void *bytes, size_t size);

typedef bool ReadRange(void *file, uint64_t offset, void *out, size_t bytes, Error *err);
/* Reads each recorded range again, and sets `*is_same` to whether all are unchanged. */
bool change_detector_compare(const ChangeDetector *detector, ReadRange *read, void *file, bool *is_same, Error *err);
void change_detector_free(ChangeDetector *detector);
