/* The header of one GGUF file. */
#pragma once

#include "formats/containers/gguf_metadata.h"
#include "tensor/store.h"

typedef struct {
    const Source *source;
    GgufMetadata metadata;
    List arrays;        /* an unknown id has an empty span, and a misused one an `unknown_type` */
    const Array *roomy; /* the first that is followed by data which nothing explains, or NULL */
} GgufHeader;

/* Whether the file starts like GGUF. */
bool gguf_sniff(const Source *source, bool *is_gguf, Error *err);
/* Also checks that the tensors lie inside the file and apart. */
GgufHeader *gguf_read_header(const Source *source, Arena *arena, Error *err);
/* A name that the store has already is an error. */
bool gguf_add_arrays(Store *store, const GgufHeader *header, Arena *arena, Error *err);
