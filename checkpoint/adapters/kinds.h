/* The kinds of adapters. Each function reads the settings of one kind, and takes its tensors. */
#pragma once

#include "checkpoint/adapters/merge.h"

bool peft_merge(Merge *merge);
bool mlx_lora_merge(Merge *merge);
bool gguf_lora_merge(Merge *merge);
bool image_lora_merge(Merge *merge);
