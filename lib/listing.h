/* Lists the tensors of a model and its components, each with the name and the path that users see. */
#pragma once

#include "tensor/model.h"

typedef struct {
    const Tensor *tensor;
    const char *name; /* the manifest's key */
    const char *path; /* inside a view */
    bool is_from_base;
    bool is_in_checkpoint; /* whether the name and the path are those of the checkpoint */
    /* A model's own tensor also has its names in the checkpoint, and whether the values differ there. */
    List checkpoint_names;
    bool is_rearranged, is_recomputed;
} ListedTensor;

/* Fills a list of ListedTensor, in natural order. */
bool listing_make(const Model *model, List *listing, Arena *arena, Error *err);
/* Lists the tensors of model->checkpoint, which must exist, in the same way. */
bool listing_of_checkpoint(const Model *model, List *listing, Arena *arena, Error *err);
/* Adds the warnings of a model and its components to an array. */
bool listing_warnings(const Model *model, json_t *warnings, Error *err);

/* Makes a file name of any text, with room for ".npy". Different texts get different names, unless their hashes
 * collide; an `attempt` above 0 gives another name. Returns the text itself if it will do. */
const char *listing_file_name(const char *text, unsigned attempt, Arena *arena, Error *err);
/* Makes such a name with room for another extension, which it does not add. */
const char *listing_file_stem(const char *text, const char *extension, unsigned attempt, Arena *arena, Error *err);
