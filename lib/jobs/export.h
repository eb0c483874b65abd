/* The export job, which writes a model's dense checkpoint.
 *
 * A marker in the folder says which export it belongs to, and is locked while that runs. Each shard is a part, and gets
 * its name when it is whole, so a rerun keeps it. The other files follow at the end, with what a loader starts from
 * last, and then the marker goes. */
#pragma once

#include "lib/jobs/job.h"
#include "lib/jobs/target.h"

/* `target` stands for the destination, or for the folder of a single file. Without one, the destination is a path. */
Job *export_plan(const JobModel *model, const char *destination, Target *target, const char *settings, Arena *arena,
                 Error *err);
