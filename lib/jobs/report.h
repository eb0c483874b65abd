/* The HTML page of a diff or a score. The scripts in lib/jobs/report/ draw it from the JSON that is written into it. */
#pragma once

#include <stdio.h>

#include "base/json.h"

typedef struct {
    const char *kind; /* "diff" or "score" */
    /* Writes one JSON value. All text in it must go through report_write_json(). */
    bool (*write_data)(FILE *out, const void *context, Error *err);
    const void *context;
} Report;

/* Fails, before any work is done, if the file cannot be written or is something other than an earlier report. */
bool report_check_path(const char *path, Error *err);
/* Makes the file's folders if need be. */
bool report_write(const Report *report, const char *path, Error *err);
/* Writes an object or an array so that no text in it can end the script element that holds it. Takes the reference. */
bool report_write_json(FILE *out, json_t *value, Error *err);
