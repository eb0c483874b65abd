/* Where files are kept: list a folder, open a file, read a range. What the files mean is no concern of a storage.
 * Its errors give the cause alone, and the caller adds the path. */
#pragma once

#include "io/source.h"

typedef struct Storage Storage;

/* An open folder. A storage's own type begins with this. */
typedef struct {
    const Storage *storage;
    struct timespec mtime;
    const char *real_path; /* ends in a slash; NULL if the folder is not in the filesystem */
} Directory;

typedef struct {
    bool exists;    /* if only as a broken symlink */
    bool is_folder; /* or a symlink to one */
    bool is_link;
} Entry;

typedef struct {
    OpenState *open_state;
    const char *name, *path; /* in the directory, and for messages */
    bool must_stay_inside;   /* the model's folder, wherever its symlinks lead */
} FileRequest;

typedef bool VisitName(void *context, const char *name, Error *err);

/* A name may be in a subfolder. What is opened lives as long as the arena. */
struct Storage {
    /* Without a parent, `name` is a whole path and the folder is a model's top. */
    Directory *(*open_directory)(const Storage *storage, Directory *parent, const char *name, Arena *arena, Error *err);
    bool (*list)(Directory *directory, VisitName *visit, void *context, Error *err);
    bool (*look_up)(Directory *directory, const char *name, Entry *entry, Error *err);
    Source *(*open_file)(Directory *directory, const FileRequest *request, Arena *arena, Error *err);
    bool is_for_urls; /* any other name is local */
};
