/* The merge of one adapter into one model. It tracks which of the adapter's tensors were used, and the new values. */
#pragma once

#include "checkpoint/adapters/pattern.h"
#include "checkpoint/checkpoint.h"
#include "tensor/derived.h"
#include "tensor/substitute.h"

/* The embedding and the head of a model that may tie them; tie.h fills it in. */
typedef struct {
    const char *embedding, *head; /* their names, or NULL */
    bool is_head_implied;         /* the model has no tensor for it, so it starts with the embedding's values */
    bool is_fixed;                /* the model ties them in a way that qfs cannot undo */
} Tie;

/* What merge_target.c has learnt about an adapter of the bare model, whose paths lack their first component. */
typedef struct {
    List candidates;    /* the first components of the model's names, each with its dot */
    const char *chosen; /* the one that has fitted, or NULL */
} BarePrefix;

/* What image_target.c knows of the model's modules. */
typedef struct {
    NameTable own, translated; /* by their names with '_' for each dot: as the model has them, and in its other set */
    NameTable claimed; /* for each tensor that is changed in pieces or with others, a module of the adapter that does */
} ModuleIndex;

/* What the merges of one model's adapters pass on to each other. */
typedef struct {
    List unmerged;   /* each tensor of the checkpoint, as it was made from the stored ones */
    NameTable bases; /* for the name of each changed tensor: its values as stored, or as they were last replaced */
    /* The two sides of a tie before an adapter changed them; one tensor if the head was implied. */
    const Tensor *embedding, *head;
    const char *untied_embedding; /* its name, once an adapter has untied the model */
    bool is_resized;              /* an adapter has changed the size of the vocabulary */
} MergeHistory;

typedef struct {
    Model *model;
    const Model *adapter;
    json_t *settings; /* the adapter's */
    double strength;
    MergeHistory *history;
    Checkpoint *checkpoint; /* whose names are in force; NULL for the stored ones */
    Arena *scratch, *arena;
    Error *err;
    NameTable offered; /* the adapter's tensors */
    List changes;      /* of Change */
    NameTable changed; /* of Change, by name; this also has that of an implied head */
    Tie tie;
    BarePrefix bare;
    ModuleIndex modules;
} Merge;

typedef struct {
    Substitution values;
    const char *name;    /* in the model */
    const char *spelled; /* in the adapter; NULL if that does not name it */
} Change;

/* The caller has set the fields up to `err`. */
bool merge_start(Merge *merge);
bool merge_is_used(const Merge *merge, const Tensor *tensor);
/* The model's config in the terms that are in force, or NULL. */
const json_t *merge_config(const Merge *merge);
/* Reads a list of modules' names from the adapter's settings. One that is absent leaves the set empty. */
bool merge_read_names(Merge *merge, const json_t *settings, const char *key, PatternSet *names);

/* Joins the two texts in the scratch arena. A NULL stem gives NULL. */
const char *merge_name(Merge *merge, const char *stem, const char *suffix);
/* Gives the adapter's tensor, which then counts as used. If there is none, it gives NULL and leaves `err` alone. */
const Tensor *merge_take(Merge *merge, const char *stem, const char *suffix);
/* Takes a tensor of the adapter that must be there, and hold floats. */
const Tensor *merge_require(Merge *merge, const char *stem, const char *suffix);

/* These two list the names of the model's tensors. */
size_t merge_count_names(const Merge *merge);
const char *merge_name_at(const Merge *merge, size_t index);
/* The model's tensor of just that name, or NULL. */
const Tensor *merge_find(const Merge *merge, const char *name);
/* Gives the values of the model's tensor with the changes so far, or NULL. */
const Tensor *merge_values(const Merge *merge, const char *name);
/* Finds or starts the change of `tensor`, which the adapter spells so. A NULL tensor fails and leaves `err` alone. */
Change *merge_change_of(Merge *merge, const char *name, const char *spelled, const Tensor *tensor);
/* Finds or starts the change of a tensor of the model that the adapter changes without naming it. */
Change *merge_change(Merge *merge, const char *name);

/* A change is added in three steps, so that the strength and DoRA work alike for every kind of it. The first gives
 * what to add it onto, and a factor for it. The caller adds. The last takes that sum, which may be NULL after a
 * failure. `magnitudes->lengths` is NULL without DoRA. */
typedef struct {
    const Tensor *onto;
    float scale;
} Addition;
bool merge_begin_addition(Merge *merge, const Change *change, const Magnitudes *magnitudes, double scale,
                          const char *module, Addition *addition);
bool merge_end_addition(Merge *merge, Change *change, const Magnitudes *magnitudes, const Tensor *sum);
/* Adds a tensor of the same shape, times `scale`. A NULL change fails and leaves `err` alone. */
bool merge_add(Merge *merge, Change *change, const Tensor *addend, double scale);

/* An update adds B * A * scale, for B [R, n] and A [n, C] or stacks of them. */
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
/* Puts a copy of a weight that was not trained in its place, unless that would undo an earlier adapter's change. */
bool merge_replace_frozen(Merge *merge, Change *change, const Tensor *tensor);

/* These tell whether a name is that of the token embedding, or of the head's weight or bias. */
bool is_embedding_name(const char *name);
bool is_head_name(const char *name);
