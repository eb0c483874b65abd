/* MLX's multimodal model types. mlx-vlm keeps the towers, and the checkpoint is the whole model. mlx-lm drops them, and
 * the checkpoint is the language model alone. */
#pragma once

#include "architectures/mlx.h"
#include "checkpoint/checkpoint.h"

/* Tells from the tensors whether the towers were kept, sets the checkpoint's config to match, and gives the renamings
 * for that case. */
const Renaming *multimodal_configure(const Model *model, const MlxMapping *mapping, Checkpoint *checkpoint, Error *err);
/* mlx-vlm also converts model types without towers, and nests them as it does any language model. Gives the renamings
 * for such a model, or NULL if it is not nested. */
const Renaming *multimodal_unnest(const Model *model);
/* The name that a tensor has in the original. Fails if no renaming fits. */
const char *multimodal_rename(const Renaming *renamings, const char *name, Arena *arena, Error *err);
/* Once the checkpoint has its tensors, makes its config tie the head exactly if there is none. */
bool multimodal_settle_head(const Model *model, Checkpoint *checkpoint, Error *err);
