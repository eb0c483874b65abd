/* Where a tensor is in a model and what it does there, as far as its name says. */
#pragma once

#include "base/arena.h"

/* The name up to its first number, as "model.layers.3" or "blk.3"; "other" if it has none. */
const char *layer_of(const char *name, Arena *arena, Error *err);
/* Such as "q", "down" or "experts". For a name that is not known, what follows its layer. */
const char *role_of(const char *name, Arena *arena, Error *err);
