/* A caller's target as one of ours. */
#pragma once

#include "include/qfs.h"
#include "lib/jobs/target.h"

/* Lives as long as the arena. */
Target *target_adapt(const qfs_target *callers, Arena *arena, Error *err);
