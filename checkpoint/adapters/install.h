/* Puts the new values of a merge in the place of the old. */
#pragma once

#include "checkpoint/adapters/merge.h"

/* In the model and in its checkpoint. Fails if a tensor of the adapter is left over. */
bool merge_install(Merge *merge);
