/* A model in the terms of a dense Hugging Face checkpoint: names, config and side files. Views give it bytes. */
#pragma once

#include "tensor/model.h"

typedef struct {
    const char *name;
    const Tensor *tensor;
} CheckpointTensor;

/* Returns the text of a file, which the caller frees. */
typedef char *Generate(const void *context, Error *err);

/* A side file: a model's own, or one that is generated when it is first looked at. */
typedef struct {
    const char *name; /* may be in a subfolder */
    const Source *source;
    Generate *generate;
    const void *context;
} CheckpointFile;

struct Checkpoint {
    Arena *arena;
    const char *name; /* of a component */
    List tensors;     /* of CheckpointTensor */
    NameTable by_name;
    json_t *config; /* without quantization settings; NULL if there is none */
    List files;     /* of CheckpointFile */
    NameTable files_by_name;
    bool has_tokenizer; /* from the folder of the model, its base or its adapter; known before the translation */
    bool has_adapters_tokenizer;
    bool is_complete;         /* a base adds no tensors, since it may have the same ones under other names */
    List components;          /* of Checkpoint */
    const char *weights_stem; /* "model" or "diffusion_pytorch_model" */
    json_t *metadata;         /* strings for the first shard's __metadata__, or NULL */
};

/* Adds every tensor in the original's terms, and may set `config`. When it fails, `err` says why there is no
 * checkpoint. */
typedef bool Translate(Model *model, Checkpoint *checkpoint, Error *err);

/* A NULL name or tensor fails and leaves `err` alone. */
bool checkpoint_add(Checkpoint *checkpoint, const char *name, const Tensor *tensor, Error *err);
/* Adds each slice along the first axis, such as one expert of a stack, with its number between the two texts. */
bool checkpoint_add_slices(Checkpoint *checkpoint, const char *before, const char *after, const Tensor *stack,
                           Error *err);
/* Returns false for a tensor that serves only a quantized runtime. */
bool checkpoint_wants(const Tensor *tensor);
Translate checkpoint_add_as_stored;
/* Does nothing if the checkpoint has a file of that name. */
bool checkpoint_add_file(Checkpoint *checkpoint, const CheckpointFile *file, Error *err);
