/* Adapts a caller's qfs_storage to the Storage that the rest of qfs reads from. */
#pragma once

#include "include/qfs.h"
#include "io/storage.h"

/* The result lives as long as the arena. */
const Storage *storage_adapt(const qfs_storage *callers, Arena *arena, Error *err);
