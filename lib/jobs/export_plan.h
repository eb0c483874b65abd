/* Decides which files an export writes, and in which order. */
#pragma once

#include "lib/jobs/job.h"
#include "lib/shards.h"

/* One file of the export. */
typedef struct {
    const char *name; /* inside the folder */
    File file;
    bool is_shard;
    bool is_written; /* by this job, or by an earlier one that it resumes */
} PlannedFile;

typedef struct {
    ShardFormat format;
    List files; /* of PlannedFile: the shards first, and what a loader starts from last */
    uint64_t bytes;
    size_t shards;
    bool is_model;        /* it has the config and the side files, and not the tensors alone */
    bool has_other_types; /* some float tensors stay as they are stored */
    List checksums;       /* of Checksum: those whose bytes the export reads */
    const char *omission; /* a sentence on metadata that is left out for its size, or NULL */
    const char *identity; /* a line that only an export of the same bytes has */
} Plan;

bool plan_export(const JobModel *model, const JobSettings *settings, Plan *plan, Error *err);
