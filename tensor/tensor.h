/* A logical tensor, which can decode any range of itself. */
#pragma once

#include "tensor/array.h"

typedef struct Decode Decode;
typedef struct Tensor Tensor;

typedef struct {
    /* The most that decoding `count` elements, from any start, takes in scratch and tables (see decode.h). */
    uint64_t (*working_bytes)(const Tensor *tensor, uint64_t count);
    /* Emits the elements of the decode's range, in any order. Runs on many threads at once. */
    bool (*decode)(Decode *decode);
} Decoder;

struct Tensor {
    const char *name;
    Shape shape;
    const char *encoding;
    uint64_t stored_bytes;
    const Source *source; /* the file with most of it */
    const Decoder *decoder;
    const void *layout; /* for the decoder */
    uint64_t granule;   /* decodes start at a multiple of this many elements, and end at one or at the tensor's end */
    const char *error;  /* why it cannot be decoded; then there is no decoder */
};

/* A tensor that is stored as the array, which must outlive it. */
Tensor tensor_from_array(const Array *array);
/* The array behind such a tensor, or NULL. */
const Array *tensor_array(const Tensor *tensor);
bool tensor_is_integer(const Tensor *tensor);
/* What a view of `wanted` floats holds for this tensor: integers stay as they are. */
ElementType tensor_type_in_view(const Tensor *tensor, ElementType wanted);
