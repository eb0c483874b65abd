/* The weights that PEFT saves as they are: saved modules, trained biases, the tables of a vocabulary that may have
 * changed, and the rows of trainable tokens. */
#pragma once

#include "checkpoint/adapters/peft_config.h"

/* Puts those weights in the place of the model's. Call it after tie_find(), and before any update. */
bool peft_take_saved(Merge *merge, const PeftConfig *config);
