/* One adapter on its way into one model: the adapter's tensors that were used, and the new values so far. */
#pragma once

#include "checkpoint/adapters/pattern.h"
#include "checkpoint/checkpoint.h"
#include "tensor/substitute.h"

typedef struct {
    Model *model;
    const Model *adapter;
    Checkpoint *checkpoint; /* whose names are in force; NULL for the stored ones */
    Arena *scratch, *arena;
    Error *err;
    NameTable offered; /* the adapter's tensors */
    List changes;      /* of Change */
    NameTable changed; /* the same, by name */
} Merge;

typedef struct {
    Substitution values;
    const char *name;    /* in the model */
    const char *spelled; /* in the adapter */
} Change;

/* The caller has set the fields up to `err`. */
bool merge_start(Merge *merge);
bool merge_is_used(const Merge *merge, const Tensor *tensor);
/* The model's config in the terms that are in force, or NULL. */
const json_t *merge_config(const Merge *merge);
/* Reads a list of modules' names from the adapter's settings. One that is absent leaves the set empty. */
bool merge_read_names(Merge *merge, const json_t *settings, const char *key, PatternSet *names);

/* In the scratch arena. A NULL stem gives NULL. */
const char *merge_name(Merge *merge, const char *stem, const char *suffix);
/* The adapter's tensor, which then counts as used; or NULL, leaving `err` alone. */
const Tensor *merge_take(Merge *merge, const char *stem, const char *suffix);
/* The same for one that must be there, and hold floats. */
const Tensor *merge_require(Merge *merge, const char *stem, const char *suffix);

/* The model's tensor of just that name, or NULL. */
const Tensor *merge_find(const Merge *merge, const char *name);
/* The change of the model's tensor that the adapter spells so. A NULL name fails and leaves `err` alone. */
Change *merge_target(Merge *merge, const char *spelled);
/* The same for the stack [E, X, Y] of the experts in `module`, which the model may hold under the name `fused` or
 * numbered. Each expert has `count` projections, from `first` in the order gate, up, down. */
Change *merge_target_experts(Merge *merge, const char *module, const char *fused, unsigned first, unsigned count);

/* Adds B * A * scale, for B [R, n] and A [n, C] or stacks of them. */
typedef struct {
    const Tensor *b, *a;
    double scale;
    bool is_transposed;      /* the target is [C, R] */
    const Tensor *magnitude; /* DoRA's, for each of the R; or NULL */
} Update;
/* Whether the factors agree with each other and with the shape. */
bool update_fits(const Update *update, const Shape *shape);
/* Fails, naming the adapter's `module`, unless it fits. A NULL change or factor fails and leaves `err` alone. */
bool merge_update(Merge *merge, Change *change, const Update *update, const char *module);
/* The adapter's tensor takes the place of the model's. Only the size of a checkpoint's vocabulary can change. */
bool merge_replace(Merge *merge, Change *change, const Tensor *tensor);

/* By name: the token embedding, and the head's weight or bias. */
bool names_embedding(const char *name);
bool names_head(const char *name);
