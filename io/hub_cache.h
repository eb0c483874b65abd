/* The Hugging Face cache: ROOT/models--ORG--NAME/snapshots/COMMIT/ is a model's folder. */
#pragma once

#include "io/folder.h"

/* The path of the entry of the repository "org/name" or "name". */
char *hub_cache_entry(const char *repository, Arena *arena, Error *err);
/* The current snapshot if the folder is such an entry, and otherwise the folder. */
const Folder *hub_cache_snapshot(const Folder *folder, Arena *arena, Error *err);
