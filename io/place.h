/* Resolves what the user typed to a folder, and perhaps a file in it. */
#pragma once

#include "io/folder.h"

typedef struct {
    const Folder *folder;
    const char *file;     /* in the folder, without .zst; NULL if the folder itself was named */
    const Source *source; /* of that file */
    bool has_revisions;   /* the folder is a snapshot that was chosen from an entry of a Hugging Face cache */
} Place;

/* `name` is a folder, a file, an entry of a Hugging Face cache, or in local storage the name of such an entry, or
 * ollama:NAME, which gives the store and the manifest. `revision` is optional, and only an entry has any. */
bool place_find(OpenState *open_state, const Storage *storage, const char *name, const char *revision, Arena *arena,
                Place *place, Error *err);
