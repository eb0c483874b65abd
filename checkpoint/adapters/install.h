/* Puts the new values of a merge in the place of the old. */
#pragma once

#include "checkpoint/adapters/merge.h"

/* Installs them in the checkpoint if its names are in force, and otherwise in the model. Fails if a tensor of the
 * adapter is left over. */
bool merge_install(Merge *merge);
/* Gives the stored tensors the values that the checkpoint now has. Call it once, after the last adapter: a merged
 * tensor no longer shows which stored ones it came from. */
bool merge_carry_back(const Merge *merge);
