/* PEFT's LoRA on the stacked parameters of a mixture of experts. */
#pragma once

#include "checkpoint/adapters/peft_config.h"

/* Fails if target_parameters names anything else. */
bool peft_check_parameters(const Merge *merge, const PeftConfig *config);
/* Merges the module at `path` if target_parameters names a parameter of it. Its tensors start with `stem`. */
bool peft_merge_experts(Merge *merge, const PeftConfig *config, const char *stem, const char *path, bool *is_merged);
