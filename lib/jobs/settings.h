/* What a job is asked to do, parsed from a list such as "dtype=bf16,only=*.mlp.*". The command's flags set the
 * same fields. */
#pragma once

#include "lib/selection.h"

typedef enum { SORT_DEFAULT, SORT_RMSE, SORT_RELATIVE, SORT_MAX, SORT_NAME } Sorting;
typedef enum { BY_TENSOR, BY_LAYER, BY_ROLE } Grouping;

typedef struct {
    Arena *arena;
    ElementType dtype; /* TYPE_UNKNOWN unless one was asked for */
    bool keeps_plain;  /* dtype=keep */
    Names names;
    List globs;           /* of only= */
    uint64_t shard_bytes; /* with `has_shard_bytes` */
    bool has_shard_bytes, is_single_file;
    Sorting sorting;
    Grouping grouping;
    const char *html; /* the report's path, or NULL */
} JobSettings;

/* These are the names of the settings that each job takes. */
#define EXPORT_SETTINGS "dtype|names|only|shard_size|single_file"
#define DIFF_SETTINGS "only|sort|by|html"

JobSettings job_settings_default(Arena *arena);
/* `value` is NULL for single_file. It is not copied. */
bool job_settings_set(JobSettings *settings, const char *name, const char *value, Error *err);
/* Applies a comma-separated list, which may be NULL, and may use only the `allowed` names. */
bool job_settings_parse(JobSettings *settings, const char *text, const char *allowed, Error *err);
