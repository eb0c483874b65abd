/* What the files of the PyTorch reader share: which values of a pickle are the model's tensors, and what is left. */
#pragma once

#include "formats/containers/pickle.h"

/* The `meaning` of a PickleGlobal. The `detail` of a storage class or a dtype is its ElementType. */
enum {
    GLOBAL_OTHER,
    GLOBAL_TENSOR,
    GLOBAL_TENSOR_WITH_DTYPE,
    GLOBAL_PARAMETER,
    GLOBAL_SUBCLASS,
    GLOBAL_WRAPPER,
    GLOBAL_STORAGE,
    GLOBAL_DTYPE,
};

/* The `marks` of a PickleValue. */
enum {
    MARK_SHOWN = 1,    /* a tensor that has a name */
    MARK_OPEN = 2,     /* a container that is being walked, so that meeting it again is a cycle */
    MARK_EMPTY = 4,    /* a container whose walk found nothing, and need not be repeated */
    MARK_SEARCHED = 8, /* by pytorch_omissions.c */
};

typedef struct {
    const char *name;
    PickleValue *value;
    bool is_in_model;
    const PickleValue *outer_key; /* the outermost key above it, or NULL */
} StateEntry;

/* All zeros is an empty one. */
typedef struct {
    List tensors; /* of StateEntry: the calls that rebuild the model's tensors, or its subclasses */
    List rest;    /* of StateEntry: every other value that could hold weights */
} StateDict;

/* state_dict.c. Finds the model in what torch.save was given, and names its tensors. */
bool state_dict_read(StateDict *state, PickleValue *root, Arena *arena, Error *err);
/* Returns the call that rebuilds the object if that is a tensor or a parameter that qfs can read, or else NULL. */
PickleValue *state_dict_plain_tensor(PickleValue *object);

/* Whether the value is a storage's id. Before PyTorch 1.6, a module's class has an id too. */
bool state_dict_is_storage(const PickleValue *value);

/* A tensor of one of torchao's classes. It has no values of its own: they follow from its attributes. */
typedef struct {
    const char *class_name;
    const PickleValue *shape;
    PickleValue *attributes;
} Subclass;

/* Whether the value is such a tensor. */
bool state_dict_find_subclass(const PickleValue *object, Subclass *subclass);

/* pytorch_omissions.c. Lists in `omissions` a sentence for each of the rest that holds weights, in the file at `path`.
 * Fails if the model itself has a value that only running code could give. */
bool pytorch_find_omissions(const StateDict *state, const char *path, List *omissions, Arena *arena, Error *err);
