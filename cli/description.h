/* What `qfs info` knows of a source or of a mount: the head of its manifest, with the totals of summary.h added to it
 * and to each variant that can be opened. */
#pragma once

#include <limits.h>

#include "base/json.h"
#include "cli/command.h"

/* It lives as long as the invocation's arena. */
typedef struct {
    json_t *json;
    const char *format;
    const json_t *adapters; /* as in a manifest, or NULL */
} Description;

bool describe_source(Invocation *call, const char *source, Description *description, Error *err);

/* Whether the path is where qfs is mounted, or the folder of one variant in such a mount. If so, `source` gets what was
 * mounted. */
bool find_mounted_source(const char *path, char source[PATH_MAX]);
/* Reads the mount's own manifests, so the result has the options that it was mounted with. */
bool describe_mount(Invocation *call, const char *path, const char *source, Description *description, Error *err);
