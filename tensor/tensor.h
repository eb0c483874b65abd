/* A logical tensor, which can decode any range of itself. */
#pragma once

#include "base/list.h"
#include "tensor/array.h"

typedef struct Decode Decode;
typedef struct Tensor Tensor;

typedef struct {
    /* Returns the most bytes of scratch and tables that decoding `count` elements takes, from any start (see decode.h).
     */
    uint64_t (*working_bytes)(const Tensor *tensor, uint64_t count);
    /* Emits the elements of the decode's range, in any order. Runs on many threads at once. */
    bool (*decode)(Decode *decode);
    /* If this is set, it does in one go the work that the decodes of a long range share. The caller holds the
     * reservation for one such decode. It reports no failure, since those decodes will run into it again. */
    void (*prepare)(const Tensor *tensor, uint64_t first, uint64_t count);
} Decoder;

struct Tensor {
    const char *name;
    Shape shape;
    const char *encoding;
    uint64_t stored_bytes;
    const Source *source; /* the file with most of it */
    const Decoder *decoder;
    const void *layout;  /* for the decoder */
    uint64_t granule;    /* decodes start at a multiple of this many elements, and end at one or at the tensor's end */
    const char *error;   /* why it cannot be decoded; then there is no decoder */
    const char *adapted; /* what an adapter did to it: "merged", "replaced" or NULL */
    bool is_gathered;    /* a view reads its parts, so each of its rows may need all of them */
    uint64_t id;         /* in the cache; set by tensor_keep() */
    /* The rest says where the values come from. A derived tensor inherits it from what it wraps. */
    List parts;                        /* of Array: codes, scales and the like, as the files hold them */
    uint64_t group_size, group_rows;   /* the columns and rows that share a scale; 0 if that does not apply */
    List origins;                      /* the names of the model's own tensors */
    bool is_rearranged, is_recomputed; /* whether the values have moved or changed since `origins` */
};

/* Makes a tensor of a description, which may be a changed copy of another. */
Tensor *tensor_keep(const Tensor *description, Arena *arena, Error *err);

/* Fails with its `error`, if it has one. */
bool tensor_check_readable(const Tensor *tensor, Error *err);

/* A slot says which kind of blob a key is for. The pages of each ElementType have the slot of that number. */
enum { SLOT_TABLE = TYPE_UNKNOWN, SLOT_BAND, SLOTS };
BlobKey tensor_key(const Tensor *tensor, unsigned slot, uint64_t index);
