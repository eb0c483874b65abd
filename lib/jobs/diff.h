/* The diff job, which measures the error of each candidate against an original and reports it as JSON. */
#pragma once

#include "lib/jobs/comparison.h"

/* `models` begins with the original. */
Job *diff_plan(const JobModel *models, size_t count, const char *settings, Arena *arena, Error *err);
/* Returns NULL if the job is not a diff. */
const Comparison *diff_comparison(const Job *job);
