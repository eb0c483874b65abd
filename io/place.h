/* From what the user typed to a folder, and perhaps a file in it. */
#pragma once

#include "io/folder.h"

typedef struct {
    const Folder *folder;
    const char *file;     /* in the folder, without .zst; NULL if the folder itself was named */
    const Source *source; /* of that file */
} Place;

/* `name` is a folder, a file, an entry of a Hugging Face cache, or in local storage the name of such an entry, or
 * ollama:NAME, which gives the store and the manifest. */
bool place_find(Tenant *tenant, const Storage *storage, const char *name, Arena *arena, Place *place, Error *err);
