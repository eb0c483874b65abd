/* New files that appear whole or not at all, and never replace anything.
 *
 * Each is written under a hidden name and gets its own at staging_commit(). Until then a failure or a signal removes
 * them all; SIGKILL leaves only hidden names. Each is locked while its writer lives, so the next can sweep them. */
#pragma once

#include "base/arena.h"

/* Returns a descriptor for the file that will be `path`, or -1. Fails if `path` exists. */
int staging_create(const char *path, Arena *arena, Error *err);
/* Removes what killed writers left in a folder. One that cannot be removed just stays. */
void staging_sweep(const char *folder);
/* Flushes the file to disk and closes it. */
bool staging_close(int fd, const char *path, Error *err);
/* Makes the folder and its parents, where they are missing. They go again unless there is a commit. */
bool staging_make_folders(const char *path, Arena *arena, Error *err);

/* Names the files, in the order in which they were created. */
bool staging_commit(Error *err);
/* Removes what is not committed. */
void staging_abandon(void);
