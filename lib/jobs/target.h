/* The folder that an export writes: one of the filesystem, or a caller's. Names are relative to it, and may be in
 * subfolders. Errors name the file. */
#pragma once

#include "base/arena.h"

#define NO_SUCH_FILE UINT64_MAX

typedef struct Target Target;

/* A file that is being written. Each kind of target has this as the first member of its own struct for files. */
typedef struct {
    bool can_seek; /* otherwise it is written in order */
} TargetFile;

/* A folder is visited before what it holds, if the target has folders. */
typedef bool VisitEntry(void *context, const char *name, bool is_folder, Error *err);

/* Each kind of target has this as the first member of its struct. Workers call only `size`, `create`, `write` and
 * `commit`, from any thread. */
struct Target {
    const char *path; /* for messages */
    bool (*list)(Target *target, VisitEntry *visit, void *context, Error *err);
    bool (*size)(Target *target, const char *name, uint64_t *size, Error *err);
    /* Reads the first bytes of a file. */
    bool (*read)(Target *target, const char *name, void *out, size_t size, Error *err);
    /* Fails if the file exists. It appears when it is committed; freeing the arena before then discards it. */
    TargetFile *(*create)(Target *target, const char *name, Arena *arena, Error *err);
    bool (*write)(TargetFile *file, uint64_t offset, const void *bytes, size_t size, Error *err);
    bool (*commit)(TargetFile *file, Error *err);
    bool (*remove)(Target *target, const char *name, Error *err);

    /* The remaining functions are optional. `make_folder` makes a subfolder, or for "." the target itself. */
    bool (*make_folder)(Target *target, const char *name, Error *err);
    bool (*check_room)(Target *target, uint64_t bytes, Error *err);
    /* Keeps other exports from locking that file, until `release` or the next lock. */
    bool (*lock)(Target *target, const char *name, Error *err);
    /* Unlocks, sweeps away what killed writers left, and removes the folders that it made if they are empty. */
    void (*release)(Target *target);
};

/* Gives a folder of the filesystem, which need not exist yet. The target lives as long as the arena. */
Target *target_in_filesystem(const char *path, Arena *arena, Error *err);
