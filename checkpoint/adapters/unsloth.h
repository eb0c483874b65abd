/* Finds the order of the columns in the lora_B of stacked experts. For most of 2026 Unsloth trained them in another
 * order than PEFT's. Names and shapes are the same, so only adapter_config.json tells. */
#pragma once

#include "checkpoint/adapters/merge.h"

/* Tells whether each expert's columns lie together in the lora_B of `parameter`, which is "gate_up_proj" or
 * "down_proj". Warns if that is only inferred. */
bool unsloth_is_grouped(Merge *merge, const char *parameter, uint64_t experts, bool *is_grouped);
