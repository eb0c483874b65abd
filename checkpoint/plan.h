/* Plans the checkpoint of an open model: its config, side files, tensors and components. */
#pragma once

#include "checkpoint/checkpoint.h"

/* Returns NULL, with the reason in `err`, if a faithful checkpoint is impossible. It lives as long as the model. */
Checkpoint *checkpoint_plan(Model *model, Error *err);
