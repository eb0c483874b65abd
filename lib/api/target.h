/* Adapts a caller's qfs_target to the Target that an export writes to. */
#pragma once

#include "include/qfs.h"
#include "lib/jobs/target.h"

/* The result lives as long as the arena. */
Target *target_adapt(const qfs_target *callers, Arena *arena, Error *err);
