/* LoRA adapters, merged into a model as its tensors are read. An open adapter is a Model of its own tensors, whose
 * `format` is "peft", "mlx-lora" or "gguf-lora", and whose `metadata` is its settings. */
#pragma once

#include "formats/location.h"
#include "tensor/model.h"

const Model *adapter_open(Location *location, Error *err);

/* An adapter in the model's own terms is merged before the checkpoint is planned, which then translates it too. Any
 * other is merged into the checkpoint, and carried back. Each does nothing if it is not its turn, or with no adapter.
 */
bool adapter_merge_as_stored(Model *model, Error *err);
bool adapter_merge_in_checkpoint(Model *model, Error *err);
