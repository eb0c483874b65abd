/* The Hugging Face cache: ROOT/models--ORG--NAME/snapshots/COMMIT/ is a model's folder. */
#pragma once

#include "io/folder.h"

#define HUB_DEFAULT_REVISION "main"

/* Gives the path of the cache's entry for the repository "org/name" or "name". Without `cache_dir`, the environment
 * names the cache. */
char *hub_cache_entry(const char *repository, const char *cache_dir, Arena *arena, Error *err);
bool hub_cache_is_entry(const Folder *folder, bool *is_entry, Error *err);
/* Opens the snapshot of a branch, tag or commit. Without a revision it is main's, or else the only one. */
const Folder *hub_cache_snapshot(const Folder *entry, const char *revision, Arena *arena, Error *err);
/* Tells whether a folder that was named by its path is, or is in, the snapshot of that revision. Callers of
 * transformers pass the default revision with any source, so that one fits unless the cache shows it to be another
 * snapshot. */
bool hub_cache_is_at_revision(const Folder *folder, const char *revision);
/* Gives the last part of a folder's path, which must not end in a slash. For a snapshot that would be a commit, so it
 * gives the repository's NAME instead. */
const char *hub_cache_folder_name(const char *path, Arena *arena, Error *err);
