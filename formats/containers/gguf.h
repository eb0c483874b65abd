/* The header of one GGUF file. */
#pragma once

#include "formats/containers/gguf_metadata.h"
#include "tensor/array.h"

typedef struct {
    const char *name;
    uint32_t type; /* a ggml type id, perhaps an unknown one */
    Shape shape;
    Span span; /* empty if the type is unknown */
} GgufTensor;

typedef struct {
    const Source *source;
    GgufMetadata metadata;
    List tensors; /* of GgufTensor */
} GgufHeader;

/* Whether the file starts like GGUF. */
bool gguf_sniff(const Source *source, bool *is_gguf, Error *err);
/* Also checks that the tensors lie inside the file and apart. */
GgufHeader *gguf_read_header(const Source *source, Arena *arena, Error *err);
