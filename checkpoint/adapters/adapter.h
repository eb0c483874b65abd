/* LoRA adapters, merged into a model as its tensors are read. An open adapter is a Model of its own tensors, whose
 * `format` is "peft", "mlx-lora", "gguf-lora" or "image-lora", and whose `metadata` is its settings. */
#pragma once

#include "formats/location.h"
#include "tensor/model.h"

const AppliedAdapter *adapter_open(Location *location, double strength, Error *err);

/* Adapters in the model's own terms are merged before the checkpoint is planned, which then translates them too. The
 * others are merged into the checkpoint, and carried back. So the first kind cannot follow the second. */
bool adapter_merge_as_stored(Model *model, Error *err);
bool adapter_merge_in_checkpoint(Model *model, Error *err);
