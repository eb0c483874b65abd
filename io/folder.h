/* A model's folder, in any storage. Every model file is opened here. Errors name the file. */
#pragma once

#include "base/json.h"
#include "base/names.h"
#include "io/storage.h"

/* The files that were opened through a folder, for a model that is let go and must come back the same. */
typedef struct {
    Arena *arena;
    NameTable sources[2]; /* by their Content, and then by path */
    NameTable texts;      /* of JSON files, by path */
} KeptFiles;

typedef struct {
    OpenState *open_state;
    Directory *directory;
    const char *path;
    List names; /* of its entries, in natural order, without hidden ones; NAME.zst and NAME.partNofM are NAME */
    NameTable name_set;
    NameTable parts;         /* for a file that is cut into parts, the stored name of one of them */
    const char *chosen;      /* a file that the user named, and so trusts */
    const char *chosen_name; /* as it is listed */
    Source *chosen_source;   /* opened once, since that can mean inflating it */
    KeptFiles *kept;         /* optional; its subfolders share it */
} Folder;

Folder *folder_open(OpenState *open_state, const Storage *storage, const char *path, Arena *arena, Error *err);
/* Opens a subfolder, as part of the same model. */
Folder *folder_enter(const Folder *folder, const char *name, Arena *arena, Error *err);

/* Gives the name under which a stored name is listed. */
char *folder_listed_name(const char *stored_name, Arena *arena, Error *err);
bool folder_has(const Folder *folder, const char *name);
/* Tells what kind of entry one of `names` is. Any other name counts as missing. */
bool folder_look_up(const Folder *folder, const char *name, Entry *entry, Error *err);
/* Gives the pointer `name` itself, or NAME.zst if the file exists only compressed, and so can be costly to open. */
const char *folder_stored_name(const Folder *folder, const char *name, Arena *arena, Error *err);
/* Gives the first entry that has the suffix, or NULL. */
const char *folder_find_suffix(const Folder *folder, const char *suffix);
/* Gives the entry's path, for messages. */
char *folder_path_of(const Folder *folder, const char *name, Arena *arena, Error *err);

typedef enum {
    CONTENT_PARSED, /* it must prove to be a model file before any of it is shown */
    CONTENT_OPAQUE, /* any file would do, so a symlink must stay inside the model even on a private mount */
} Content;

/* `name` may come from the model and may be in a subfolder. Opens NAME.zst or its parts if there is no NAME. Refuses
 * what a failed download leaves behind, such as a Git LFS pointer. */
Source *folder_source(const Folder *folder, const char *name, Content content, Arena *arena, Error *err);
/* Parses a JSON file that must hold an object. The arena keeps the reference. */
json_t *folder_json(const Folder *folder, const char *name, Arena *arena, Error *err);
