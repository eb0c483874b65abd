/* The weights that PEFT saves as they are: saved modules, trained biases, the tables of a vocabulary that may have
 * changed, and the rows of trainable tokens. */
#pragma once

#include "checkpoint/adapters/peft_config.h"

/* Puts them in the place of the model's, which comes before any update. Needs `merge->tie`. */
bool peft_take_saved(Merge *merge, const PeftConfig *config);
