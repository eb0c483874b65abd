/* Finds the tensors that an adapter changes. It names modules as they were loaded, which is not always as they are in
 * the model's files. */
#pragma once

#include "checkpoint/adapters/merge.h"

/* Gives the change of the model's tensor that the adapter spells so. A NULL name fails and leaves `err` alone. */
Change *merge_target(Merge *merge, const char *spelled);
/* Gives the change of the stack [E, X, Y] of the experts in `module`, which the model may hold under the name `fused`
 * or numbered. Each expert has `count` projections, from `first` in the order gate, up, down. */
Change *merge_target_experts(Merge *merge, const char *module, const char *fused, unsigned first, unsigned count);
