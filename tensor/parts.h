/* A tensor's parts are the stored arrays that it is decoded from. This module finds them and names them for users. */
#pragma once

#include "tensor/store.h"
#include "tensor/tensor.h"

/* Adds a copy under another name, unless the array has no source. */
bool parts_add_named(List *parts, const Array *array, const char *name, Arena *arena, Error *err);
/* Gives each taken array to the tensor that its name continues, as "a.qzeros" does "a.weight". Tensors that know their
 * parts are left alone. */
bool parts_assign_by_name(const NameTable *by_name, const List *tensors, const Store *store, Arena *arena, Error *err);
/* Orders tensors as their largest parts lie in the files. */
int parts_compare_places(const Tensor *a, const Tensor *b);
/* Returns the path of the file that has the tensor's largest part. */
const char *parts_main_file(const Tensor *tensor);

/* A part as users see it: blocks are rows of bytes, and the name is no longer than it must be. */
typedef struct {
    const char *name;
    Array array;
} ShownPart;
/* Gives the part's values in a type that numpy has. Any other type becomes unsigned integers. */
const Tensor *parts_as_tensor(const ShownPart *part, Arena *arena, Error *err);
/* Fills a list of ShownPart. */
bool parts_show(const Tensor *tensor, List *shown, Arena *arena, Error *err);
