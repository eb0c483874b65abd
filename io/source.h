/* The bytes of one model file, plain or compressed. Reads are thread-safe, and fail once the file has changed. */
#pragma once

#include <time.h>

#include "io/runtime.h"

typedef struct Source {
    const char *path; /* as the user would write it */
    uint64_t size;
    struct timespec mtime;
    Runtime *runtime;
    /* Gets ranges that lie within `size`. */
    bool (*read)(const struct Source *source, uint64_t offset, void *out, size_t bytes, Error *err);
    bool was_inflated; /* into a temporary file, since it could not be read in place */
} Source;

/* Takes the descriptor of a regular file, and closes it with the arena. */
Source *source_from_fd(Runtime *runtime, int fd, const char *path, Arena *arena, Error *err);

/* All the bytes or an error, which names the file. */
bool source_read(const Source *source, uint64_t offset, void *out, size_t bytes, Error *err);
