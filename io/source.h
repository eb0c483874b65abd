/* The bytes of one model file, plain or compressed. Reads are thread-safe. */
#pragma once

#include <time.h>

#include "base/list.h"
#include "io/open_state.h"

/* `count` ranges of `bytes` each, which are `stride` apart in a source and `pitch` apart in memory. */
typedef struct {
    uint64_t offset, stride;
    size_t bytes, count, pitch;
    uint8_t *out;
} SpacedRanges;

typedef struct Source {
    const char *path; /* as the user would write it */
    uint64_t size;
    struct timespec mtime;
    OpenState *open_state;
    /* This is called only for ranges that lie within `size`. */
    bool (*read)(const struct Source *source, uint64_t offset, void *out, size_t bytes, Error *err);
    /* This is optional. It reads ranges that lie within `size`, for less than a call of `read` for each. If the source
     * proves slow, it stops after one or more, and lowers `count` to say so. */
    bool (*read_spaced)(const struct Source *source, SpacedRanges *ranges, Error *err);
    /* Only a source that the scheduler reads has this. It works like scheduler_announce(), on ranges within `size`. */
    void (*announce)(const struct Source *source, uint64_t offset, uint64_t bytes, bool may_go_on);
    bool was_inflated; /* into a temporary file, since it could not be read in place */
    bool is_compressed;
    uint64_t working_bytes;    /* the most that a read pins in the cache */
    const struct Source *file; /* for a view, the file that its bytes are made from as they are read; otherwise NULL */
    uint64_t start_in_file;    /* for a view, where its stored bytes begin in that file */
    uint64_t stamp;            /* tells apart versions that have the same size and time */
    uint64_t inode;            /* 0 unless it is in a filesystem whose numbers last */
    bool is_remote;            /* its storage says that each read is a round trip */
    List checksums;            /* of Checksum, for those of its files that are named by their content */
} Source;

static inline const Source *source_file(const Source *source)
{
    return source->file ? source->file : source;
}

/* Sets `working_bytes`, which every decode then reserves. */
void source_set_working_bytes(Source *source, uint64_t bytes);
/* Makes `view` a view of `inner`, from `offset` on. A read pins `working_bytes`, besides what reading `inner` pins. */
void source_make_view(Source *view, const Source *inner, uint64_t offset, uint64_t size, uint64_t working_bytes,
                      bool (*read)(const Source *view, uint64_t offset, void *out, size_t bytes, Error *err));

/* Reads all the bytes, or fails with an error that names the file. */
bool source_read(const Source *source, uint64_t offset, void *out, size_t bytes, Error *err);
/* Works like source_read(), through `read_spaced`, whose conditions the caller has checked. */
bool source_read_spaced(const Source *source, SpacedRanges *ranges, Error *err);

/* Tells whether reads should be few, large and in order: the storage says so, or the model's local files have shown
 * it. */
bool source_is_slow(const Source *source);
/* Records how long a read of a local file took, since its storage does not say whether it is slow. */
void source_note_read_time(const Source *source, size_t bytes, double seconds);
