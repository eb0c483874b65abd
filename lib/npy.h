/* Writes the header that makes a tensor's bytes a .npy file. */
#pragma once

#include "lib/file.h"

/* Adds the header of a .npy file. numpy must have the type. */
bool npy_add_header(Extents *extents, const Shape *shape, ElementType type, Arena *arena, Error *err);
