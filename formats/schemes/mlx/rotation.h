/* PrismML's packs for MLX, whose modules are stored rotated. The "modules" of config.json gives each one's run, and the
 * module has its own signs, P.signs. */
#pragma once

#include "tensor/model.h"

/* Fills a table with the Rotation of each rotated module, by its name, and takes their signs. The table stays empty for
 * other models. */
bool mlx_read_rotations(Model *model, Store *store, NameTable *rotations, Error *err);
/* The weight of a module, restored if the table has it. A NULL tensor fails and leaves `err` alone. */
const Tensor *mlx_undo_rotation(const NameTable *rotations, const char *module, const Tensor *stored, Arena *arena,
                                Error *err);
