/* New files that appear whole or not at all, and never replace anything.
 *
 * Each is written under a hidden name, and gets its own when it is committed. It is locked while its writer lives, so
 * the next writer can sweep away what a killed one left. */
#pragma once

#include "base/list.h"

typedef struct {
    int fd;      /* for writing */
    int lock_fd; /* the same file, which stays locked after `fd` is closed */
    const char *path, *hidden_path;
} Staged;

/* Fails if `path` exists. Freeing the arena removes the file, unless it was committed. */
Staged *staging_create(const char *path, Arena *arena, Error *err);
/* Syncs the file, names it, and syncs its folder. */
bool staging_commit(Staged *staged, Error *err);
/* Whether that is the name of a file that has not been committed. */
bool staging_is_hidden(const char *path);
/* Removes what killed writers left in a folder. One that cannot be removed just stays. */
void staging_sweep(const char *folder);

/* Makes the folder and its parents, where they are missing, and adds those to `made`. */
bool staging_make_folders(const char *path, List *made, Arena *arena, Error *err);
/* Removes the folders that staging_make_folders() made, if they are empty. */
void staging_remove_folders(const List *made);
/* Gives the folder that a path is in. */
const char *staging_folder_of(const char *path, Arena *arena, Error *err);
