/* Chooses which of its source's metadata a file of weights alone passes on. It matters because ComfyUI builds some
 * models from the `config` there. */
#pragma once

#include "tensor/model.h"

/* All zeros is empty. */
typedef struct {
    List entries;
    uint64_t bytes;       /* of their keys and values */
    const char *omission; /* a sentence on what is left out for its size, or NULL */
} OwnMetadata;

/* Chooses the entries, and reads nothing. */
bool own_metadata_choose(const Model *model, OwnMetadata *chosen, Arena *arena, Error *err);
/* Gives an object of valid UTF-8 strings, as safetensors requires. The arena keeps the reference. */
json_t *own_metadata_read(const OwnMetadata *chosen, Arena *arena, Error *err);
