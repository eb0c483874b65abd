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
    NameTable name_set, parts; /* the second gives the stored name of one part */
    const char *chosen;        /* a file that the user named, and so trusts */
    const char *chosen_name;   /* as it is listed */
    Source *chosen_source;     /* opened once, since that can mean inflating it */
    KeptFiles *kept;           /* optional; its subfolders share it */
} Folder;

Folder *folder_open(OpenState *open_state, const Storage *storage, const char *path, Arena *arena, Error *err);
/* A subfolder, as part of the same model. */
Folder *folder_enter(const Folder *folder, const char *name, Arena *arena, Error *err);

/* What a stored name is listed as. */
char *folder_listed_name(const char *stored_name, Arena *arena, Error *err);
bool folder_has(const Folder *folder, const char *name);
/* What one of `names` is. Any other does not exist. */
bool folder_look_up(const Folder *folder, const char *name, Entry *entry, Error *err);
/* `name` itself, or NAME.zst, which can be costly to open, if the file is there only so. */
const char *folder_stored_name(const Folder *folder, const char *name, Arena *arena, Error *err);
/* The first entry that ends so, or NULL. */
const char *folder_find_suffix(const Folder *folder, const char *suffix);
/* The entry's path, for messages. */
char *folder_path_of(const Folder *folder, const char *name, Arena *arena, Error *err);

typedef enum {
    CONTENT_PARSED, /* it must prove to be a model file before any of it is shown */
    CONTENT_OPAQUE, /* any file would do, so a symlink must stay inside the model even on a private mount */
} Content;

/* `name` may come from the model and may be in a subfolder. Opens NAME.zst or its parts if there is no NAME. Refuses
 * what a failed download leaves behind, such as a Git LFS pointer. */
Source *folder_source(const Folder *folder, const char *name, Content content, Arena *arena, Error *err);
/* A JSON file that holds an object. The arena keeps the reference. */
json_t *folder_json(const Folder *folder, const char *name, Arena *arena, Error *err);
