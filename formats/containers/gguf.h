/* The header of one GGUF file. */
#pragma once

#include "formats/containers/gguf_metadata.h"
#include "tensor/store.h"

typedef struct {
    const Source *source;
    GgufMetadata metadata;
    List arrays;                 /* an unknown type id gives an empty span, and a misused one an `unknown_type` */
    const Array *first_with_gap; /* the first array that is followed by unexplained data, or NULL */
} GgufHeader;

/* Whether the file starts like GGUF. */
bool gguf_sniff(const Source *source, bool *is_gguf, Error *err);
/* Reads the header, and checks that the tensors lie inside the file and apart. */
GgufHeader *gguf_read_header(const Source *source, Arena *arena, Error *err);
/* Adds the header's arrays. A name that the store has already is an error. */
bool gguf_add_arrays(Store *store, const GgufHeader *header, Arena *arena, Error *err);
