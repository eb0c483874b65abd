/* Undoes what mlx-lm does to a checkpoint's names and values. */
#pragma once

#include "checkpoint/checkpoint.h"

/* A Model.translate. Fails for a model type whose conversion is not known. */
bool mlx_translate(Model *model, Checkpoint *checkpoint, Error *err);
