/* Defines the handles on models and tensors, which the files of the public functions share. */
#pragma once

#include <pthread.h>

#include "lib/api/call.h"
#include "lib/catalog.h"

/* These parts of a model are made on first use. */
typedef enum {
    PART_STORED,
    PART_CHECKPOINT,
    PART_MANIFEST,
    PART_DEFAULT_FILES,
    PART_FILES,
    PARTS = PART_FILES + FLOAT_OUTPUTS,
} ModelPart;

struct qfs_model {
    qfs_context *context;
    Options options;
    Arena arena;
    const char *source;
    Catalog *catalog;
    const json_t *warnings;
    char fingerprint[17], local_fingerprint[17];
    pthread_mutex_t *lock; /* held for every use of the arena and the catalog, once the model is open */
    void *_Atomic parts[PARTS];
};

struct qfs_tensor {
    qfs_model *model;
    const Tensor *tensor;
    const char *name;
    size_t name_size;
    void *_Atomic stored; /* a List of qfs_part, made on first use */
};

typedef void *MakePart(qfs_model *model, const void *recipe, Arena *arena, Error *err);
/* Gives `*slot`, after making it if no call has yet. A failed attempt leaves nothing behind. */
void *model_once(qfs_model *model, void *_Atomic *slot, MakePart *make, const void *recipe, Error *err);

/* Fails with the reason if the model has no checkpoint. */
bool model_require_checkpoint(const qfs_model *model, Error *err);
