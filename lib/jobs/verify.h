/* The verify job, which checks a model's checksums, and then every value for NaN, infinity and overflow in fp16. */
#pragma once

#include "lib/jobs/job.h"

Job *verify_plan(const JobModel *model, Arena *arena, Error *err);
