/* Finds the module of an image model that an adapter changes. The adapter may have the model's other set of names, and
 * may write '_' for each dot. Its module can then be some rows of one tensor of the model, or the rows of several. */
#pragma once

#include "checkpoint/adapters/merge.h"

typedef struct ImageModule ImageModule;

/* The prefix that a trainer puts before the modules of the denoising model, such as "lora_unet_"; or "". */
const char *image_prefix_of(const char *spelled);
/* Whether the model has a module of just that name. */
bool image_names_module(Merge *merge, const char *spelled, bool *names_module);
/* Sets `*module` to what the adapter spells so, or to NULL. Fails if two modules answer to it. */
bool image_find_module(Merge *merge, const char *spelled, const ImageModule **module);
/* Finds or starts the change of the module's weight or bias, in the adapter's own shape. */
Change *image_change_of(Merge *merge, const ImageModule *module, const char *spelled, bool is_bias);
