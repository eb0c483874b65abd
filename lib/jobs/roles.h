/* Where a tensor is in a model and what it does there, as far as its name says. */
#pragma once

#include "base/arena.h"

/* Gives the name up to its first number, such as "model.layers.3" or "blk.3", or "other" if it has none. */
const char *layer_of(const char *name, Arena *arena, Error *err);
/* Gives a role such as "q", "down" or "experts". For an unknown name, it gives the part that follows the layer. */
const char *role_of(const char *name, Arena *arena, Error *err);
