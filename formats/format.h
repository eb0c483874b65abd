/* A format is a way to lay a model out in files. The table of formats is in format.c. A quantization that lives in
 * an ordinary Hugging Face folder is no format, but a scheme (scheme.h). */
#pragma once

#include "formats/location.h"
#include "tensor/model.h"

/* One of several quantizations in a folder. */
typedef struct {
    const char *name;
    List files;          /* its own, relative to the folder */
    bool is_auxiliary;   /* listed, but at the top only when chosen */
    const void *context; /* the format's */
} Variant;

/* Files of the folder that belong with a variant, as if adapter= and mmproj= named them. Either may be NULL. */
typedef struct {
    const char *adapter, *projector;
} Companions;

typedef enum { PROBE_NO, PROBE_YES, PROBE_FAILED } Probe;

enum { MAX_ENDINGS = 2 };

typedef struct {
    const char *name; /* NULL if the probe sets Location.format_name */

    /* Tells whether the location holds this format. PROBE_FAILED, with `err` set, ends the search. */
    Probe (*probe)(Location *location, Error *err);
    /* Fills the model. `variant` is NULL for a format without variants. */
    bool (*open)(Model *model, Location *location, const Variant *variant, Error *err);
    /* Optional. Adds each Variant, from names alone, in the location's arena. */
    bool (*list_variants)(Location *location, List *variants, Error *err);
    /* Fails if the variant is not fully downloaded. Reads no more than headers, and keeps nothing. */
    bool (*check_variant)(Location *location, const Variant *variant, Error *err);
    const char *endings[MAX_ENDINGS]; /* of files that show a folder to hold such a model */
    /* Optional. Finds the variant's adapter and projector. */
    bool (*find_companions)(Location *location, const Variant *variant, Companions *found, Error *err);
} Format;

/* Whether the names of the folder's files suggest a model. It opens none of them. */
bool format_may_be_in(const Folder *folder);
/* Returns the first format whose probe says yes. */
const Format *format_find(Location *location, Error *err);
/* Opens a model that lives as long as `owner`. */
Model *format_open(const Format *format, Location *location, const Variant *variant, Arena *owner, Error *err);
/* Opens a subfolder as a component of the model, in whatever format it has. */
bool format_open_component(Model *model, const Location *location, const char *subfolder, Error *err);
