/* Ollama's store: manifests/HOST/OWNER/MODEL/TAG lists a model's layers, each of which is blobs/sha256-HEX. */
#pragma once

#include "io/folder.h"

#define OLLAMA_PREFIX "ollama:"

typedef struct {
    const char *name;     /* as `ollama list` shows it */
    const char *manifest; /* inside the store */
} OllamaModel;

bool ollama_is_store(const Folder *folder);
/* Fills a list of OllamaModel. */
bool ollama_list(const Folder *store, List *models, Arena *arena, Error *err);
/* Finds NAME[:TAG] in $OLLAMA_MODELS, or else in the usual places. Gives the store, and sets `*manifest`. */
Folder *ollama_find(OpenState *open_state, const char *name, const char **manifest, Arena *arena, Error *err);
