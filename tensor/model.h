/* An open model: what a format makes of its files. */
#pragma once

#include "io/folder.h"
#include "tensor/store.h"
#include "tensor/tensor.h"

typedef struct Checkpoint Checkpoint;
typedef struct Model Model;

/* A dialect says whose names and values a model's tensors have. checkpoint/ translates each into the original's. */
typedef enum {
    DIALECT_ORIGINAL,
    DIALECT_LINEAR, /* the original's, but for what a quantizer of linear layers split or transposed */
    DIALECT_GGUF,
    DIALECT_MLX,
    DIALECT_UQFF,
    DIALECT_ONNX_GENAI,
} TensorNaming;

/* An adapter as it is to be merged. */
typedef struct {
    const Model *model; /* its own tensors; see checkpoint/adapters/adapter.h */
    double strength;
    bool brings_tokens; /* it has rows of the token embedding, so its tokenizer belongs with them */
} AppliedAdapter;

struct Model {
    Arena arena; /* everything below, and the tensors' layouts and sources */
    OpenState *open_state;
    const Folder *folder;
    const char *format;
    const char *name;  /* of a component: its subfolder */
    const char *title; /* for the name of a file that is made from it */
    List tensors;
    NameTable by_name;
    List components;          /* of Model */
    List left_out_components; /* the names of those that a warning has named instead */
    json_t *warnings;
    json_t *metadata; /* an object, shown in the manifest */
    json_t *layouts;  /* an array of the byte layouts that were inferred or stated, shown in the manifest; or NULL */
    List checksums;   /* of Checksum: those that its tensors' sources do not carry themselves */
    List files_without_tensors; /* of Source: they may hold only a header, a graph or what an adapter replaced */
    const char *flaw;           /* why its tensors are a wrong model even under their stored names, or NULL */
    bool quantizes_activations; /* Its own runtime quantizes activations or the KV cache. */

    /* These fields are for the checkpoint. */
    Checkpoint *checkpoint;       /* set by the catalog; NULL if there is a `checkpoint_error` */
    List side_folders;            /* names of a pipeline's subfolders that have no weights */
    json_t *config;               /* config.json, or NULL */
    const char *checkpoint_error; /* why it would be a wrong model */
    TensorNaming dialect;
    const void *dialect_context; /* for GGUF, the first part's GgufMetadata */
    NameTable transposed;        /* names of Conv1D weights, which a quantizer of linear layers stored as [out, in] */
    NameTable rotations;         /* of Rotation, by the name of a tensor that is shown still rotated */
    bool has_own_head;           /* Its head was quantized apart from the embedding, though the config may tie them. */
    bool needs_adapter;          /* Its settings name an adapter, which its own runtime would apply. */
    bool has_foreign_names;      /* Its names never match a base model's, so a base adds no tensors. */
    const Model *projector;      /* a GGUF model's vision file, or NULL */

    const char *base_component; /* the part of a pipeline that this model is an overlay on */
    const Model *base;
    List adapters;      /* of AppliedAdapter: those that are merged into the tensors, in order */
    size_t own_tensors; /* With a base, the tensors after these came from the base. */
};

/* The model lives as long as `owner`. */
Model *model_create(OpenState *open_state, const Folder *folder, Arena *owner, Error *err);

/* Checks the limits and that the name is new, and keeps a copy. A NULL name or encoding fails and leaves `err`
 * alone, so the call that makes it can be the initializer. A tensor with an `error` also gets a warning. */
Tensor *model_add(Model *model, const Tensor *tensor, Error *err);
/* Checks only the limit on a page's working set, for a tensor that takes the place of another. */
bool model_check_working_set(const Tensor *tensor, Error *err);
/* Adds a plain tensor under any name, and marks the array as taken. */
Tensor *model_add_array(Model *model, Array *array, const char *name, Error *err);
/* Adds the arrays that are not taken, and the store's metadata. Arrays that are taken become their tensors' parts.
 * Warns of the store's omissions. */
bool model_add_rest(Model *model, Store *store, Error *err);

/* `code` is a stable snake_case word. A warning that the model has already is dropped. */
bool model_warn(Model *model, Error *err, const char *code, const char *format, ...) PRINTF_LIKE(4);
bool model_has_warning(const Model *model, const char *code);
/* Says why there is no checkpoint. If it is called again, the first reason stands. */
bool model_withhold_checkpoint(Model *model, Error *err, const char *format, ...) PRINTF_LIKE(3);
/* Warns and withholds the checkpoint with one text, for a fault of the tensors themselves. The first such text is also
 * the `flaw`. */
bool model_warn_and_withhold(Model *model, Error *err, const char *code, const char *format, ...) PRINTF_LIKE(4);
