/* A caller's storage as one of ours. */
#pragma once

#include "include/qfs.h"
#include "io/storage.h"

/* Lives as long as the arena. */
const Storage *storage_adapt(const qfs_storage *callers, Arena *arena, Error *err);
