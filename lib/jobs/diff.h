/* The error of each candidate against an original, as a job whose report is JSON. */
#pragma once

#include "lib/jobs/comparison.h"

/* `models` begins with the original. */
Job *diff_plan(const JobModel *models, size_t count, const char *settings, Arena *arena, Error *err);
/* NULL for any other job. */
const Comparison *diff_comparison(const Job *job);
