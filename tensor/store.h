/* The arrays of a model's files, by name. Containers fill a store, and schemes take their parts from it. */
#pragma once

#include "base/list.h"
#include "base/names.h"
#include "tensor/array.h"

/* All zeros is an empty store. */
typedef struct {
    List arrays;
    NameTable by_name;
    json_t *metadata;    /* the first __metadata__, or NULL */
    List every_metadata; /* of each file that has some */
    List omissions;      /* sentences that each name weights which are in the files, and not among the arrays */
    List checksums;      /* of Checksum: those that the files have for ranges of themselves */
    json_t *subclasses;  /* torchao's pickled tensors by name, or NULL; see formats/containers/pytorch_subclass.h */
} Store;

/* A name that the store has already is an error. */
bool store_add(Store *store, Array *array, Arena *arena, Error *err);

/* Returns the array whose name is `prefix` followed by `suffix`, or NULL. */
Array *store_find(const Store *store, const char *prefix, const char *suffix);
/* Finds an array as store_find() does, and marks it as taken. */
Array *store_take_optional(Store *store, const char *prefix, const char *suffix);
/* Takes an array that must exist and pass array_expect(). */
Array *store_take(Store *store, const char *prefix, const char *suffix, TypeSet types, const Shape *shape, Error *err);

/* Lists the arrays by name, so that those of a layer are neighbours. */
bool store_sort(const Store *store, List *sorted, Arena *arena, Error *err);
/* Returns the part of such a list whose names have the prefix. */
List store_arrays_under(const List *sorted, const char *prefix);
