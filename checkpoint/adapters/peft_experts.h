/* PEFT's LoRA on parameters instead of modules: the stacks of a mixture of experts, and matrices such as its router. */
#pragma once

#include "checkpoint/adapters/peft_config.h"

/* Fails if target_parameters names anything else. */
bool peft_check_parameters(const Merge *merge, const PeftConfig *config);
/* Merges the module whose tensors start with `stem`, if target_parameters names a parameter of it. */
bool peft_merge_parameters(Merge *merge, const PeftConfig *config, const char *stem, bool *is_merged);
