/* From an open model to its checkpoint. */
#pragma once

#include "checkpoint/checkpoint.h"

/* NULL, with the reason in `err`, if a faithful checkpoint is impossible. Lives as long as the model. */
Checkpoint *checkpoint_plan(Model *model, Error *err);
