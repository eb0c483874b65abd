/* The modules of a sentence-transformers model, such as 2_Dense, have weights that are side files of the checkpoint and
 * not tensors. A job on the tensors must still account for them. */
#pragma once

#include "lib/jobs/job.h"

/* Adds each such file to a list of ListedTensor, as a tensor of its bytes. */
bool side_weights_list(const Model *model, List *listing, Arena *arena, Error *err);
/* Warns of each such file, for a job that leaves them out. */
bool side_weights_warn(Job *job, const Model *model, Error *err);
