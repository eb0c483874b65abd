/* Where a model is looked for, and what the probes have read there. */
#pragma once

#include "io/folder.h"
#include "tensor/store.h"

typedef struct {
    Arena *arena; /* outlives every model opened from here */
    const Folder *folder;
    const char *file;     /* in the folder, without .zst; NULL if the folder itself was named */
    const Source *source; /* of that file */
    unsigned depth;       /* of components */
    const char *variant;  /* that the user asked for here, or NULL */
    bool has_revisions;   /* as in Place */
    bool has_base;
    bool is_companion;     /* it is the base or the projector of another model */
    bool wants_no_weights; /* so that PyTorch's files, which may be of a kind that qfs refuses, are not even opened */
    /* The functions below cache what they read in these. */
    json_t *config;
    Store *store;
    NameTable shards;        /* the store's files */
    bool is_pickled;         /* those files are PyTorch's */
    const char *stale_index; /* the name of an index that does not describe those files */
    /* format_find() sets these. */
    const char *format_name;
    const void *finding; /* what the probe found out, for the format's `open` */
    bool has_no_model;   /* the search failed because nothing here is weights */
} Location;

/* `source` and `revision` are as for place_find(). */
Location *location_resolve(OpenState *open_state, const Storage *storage, const char *source, const char *revision,
                           Arena *arena, Error *err);
/* Sets `*config` to config.json, or to NULL if there is none. */
bool location_config(Location *location, json_t **config, Error *err);
/* Sets `*store` to the model's safetensors or PyTorch files, chosen as transformers would; or to NULL if there are
 * none. */
bool location_store(Location *location, Store **store, Error *err);
/* Lists the safetensors files of a folder in which no index or usual name says which are the model. */
bool location_loose_files(const Location *location, List *files, Arena *arena, Error *err);
