/* The values of a model's tiny arrays. A 1.x layer keeps its settings in several, so reading each alone would take
 * thousands of round trips on a network filesystem. */
#pragma once

#include "base/list.h"
#include "base/names.h"
#include "tensor/array.h"

/* Maps the name of each U8 or U32 array with at most LIMIT_RANK elements to its bytes. Neighbours share a read. */
bool scalars_read(const List *arrays, NameTable *values, Arena *arena, Error *err);
