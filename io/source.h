/* The bytes of one model file, plain or compressed. Reads are thread-safe. */
#pragma once

#include <time.h>

#include "io/tenant.h"

typedef struct Source {
    const char *path; /* as the user would write it */
    uint64_t size;
    struct timespec mtime;
    Tenant *tenant;
    /* Gets ranges that lie within `size`. */
    bool (*read)(const struct Source *source, uint64_t offset, void *out, size_t bytes, Error *err);
    bool was_inflated; /* into a temporary file, since it could not be read in place */
} Source;

/* All the bytes or an error, which names the file. */
bool source_read(const Source *source, uint64_t offset, void *out, size_t bytes, Error *err);
