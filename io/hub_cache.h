/* The Hugging Face cache: ROOT/models--ORG--NAME/snapshots/COMMIT/ is a model's folder. */
#pragma once

#include "io/folder.h"

#define HUB_DEFAULT_REVISION "main"

/* The path of the entry of the repository "org/name" or "name". Without `cache_dir`, the environment names the cache.
 */
char *hub_cache_entry(const char *repository, const char *cache_dir, Arena *arena, Error *err);
bool hub_cache_is_entry(const Folder *folder, bool *is_entry, Error *err);
/* The snapshot of a branch, tag or commit. Without a revision it is main's, or else the only one. */
const Folder *hub_cache_snapshot(const Folder *entry, const char *revision, Arena *arena, Error *err);
