/* Turns a pickle's calls that rebuild tensors into arrays, in whichever format the file keeps their storages. */
#pragma once

#include "formats/containers/pickle.h"
#include "tensor/store.h"

/* The names that have a meaning in state_dict.h. */
extern const PickleGlobal pytorch_globals[];

/* One file that is being read. */
typedef struct {
    Store *store;
    const Source *source;
    /* Finds the bytes of a storage by its key. */
    bool (*find_storage)(void *storages, const char *key, Span *span, Error *err);
    void *storages;
    Arena *arena;   /* the store's */
    Arena *scratch; /* the pickle's */
    Error *err;
} PytorchReader;

/* What a pickle says of a storage. */
typedef struct {
    const char *key;
    ElementType type;
    uint64_t count, bytes;
} StorageId;

/* `id` is a PICKLE_PERSISTENT. A NULL one fails, as does a NULL tuple below. */
bool pytorch_read_storage_id(const PickleValue *id, StorageId *storage, Error *err);
bool pytorch_read_sizes(const PickleValue *tuple, Shape *sizes, Error *err);
/* Adds the result of state_dict_plain_tensor() to the store. */
Array *pytorch_add_tensor(const PytorchReader *reader, const char *name, const PickleValue *call);
