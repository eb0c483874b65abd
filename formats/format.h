/* What a format implements. The table of formats is in format.c. */
#pragma once

#include "tensor/model.h"

/* Where the user pointed. */
typedef struct {
    Arena *arena; /* outlives every model opened from here */
    const Folder *folder;
    const char *file;     /* in the folder, without .zst; NULL if the folder itself was named */
    const Source *source; /* of that file */
    unsigned depth;       /* of components */
    bool is_base;         /* so variant= and base= are not about it */
    /* Kept by the functions below. */
    json_t *config;
    Store *store;
    NameTable shards;  /* the store's files */
    bool has_no_model; /* format_find() failed because nothing here is weights */
} Location;

/* Resolves a folder, a file, a Hugging Face cache entry or the name of one. */
Location *location_resolve(Runtime *runtime, const char *source, Arena *arena, Error *err);
/* Sets `*config` to config.json, or to NULL if there is none. */
bool location_config(Location *location, json_t **config, Error *err);
/* Sets `*store` to the model's safetensors files, chosen as transformers would; or to NULL if there are none. */
bool location_store(Location *location, Store **store, Error *err);
/* A safetensors file that the store left out, though it is no known kind of second copy; or NULL. */
const char *location_unused_weights(const Location *location);

/* One of several quantizations in a folder. */
typedef struct {
    const char *name;
    List files;          /* its own, relative to the folder */
    bool is_auxiliary;   /* listed, but at the top only when chosen */
    const void *context; /* the format's */
} Variant;

typedef enum { PROBE_NO, PROBE_YES, PROBE_FAILED } Probe;

typedef struct {
    const char *name;
    /* PROBE_FAILED, with `err` set, ends the search. */
    Probe (*probe)(Location *location, Error *err);
    /* Fills the model. `variant` is NULL for a format without variants. */
    bool (*open)(Model *model, Location *location, const Variant *variant, Error *err);
    /* Optional. Adds each Variant, from names alone, in the location's arena. */
    bool (*list_variants)(Location *location, List *variants, Error *err);
    /* Fails if the variant is not fully downloaded. Reads no more than headers, and keeps nothing. */
    bool (*check_variant)(Location *location, const Variant *variant, Error *err);
} Format;

/* The first format whose probe says yes. */
const Format *format_find(Location *location, Error *err);
/* Opens a model that lives as long as `owner`. */
Model *format_open(const Format *format, Location *location, const Variant *variant, Arena *owner, Error *err);
/* Opens a subfolder as a component of the model, in whatever format it has. */
bool format_open_component(Model *model, const Location *location, const char *subfolder, Error *err);
