/* Undoes what mlx-lm does to a checkpoint's names and values. */
#pragma once

#include "checkpoint/checkpoint.h"

/* Fails for a model type whose conversion is not known. */
Translate mlx_translate;
