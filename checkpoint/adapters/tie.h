/* An adapter that changes the embedding or the head of a model that ties the two. The merge treats them as two tensors
 * with the same values at first. If they end up different, the model is untied; see install.c. */
#pragma once

#include "checkpoint/adapters/merge.h"

/* Fills in `merge->tie`, for a trainer that adapts each side on its own. Without it, a tied embedding is one tensor.
 * `is_for_head` says that the adapter was trained with a head, whatever class the model's config names. */
void tie_find(Merge *merge, bool is_for_head);
/* Fails for a side of a tie that qfs cannot undo. */
bool tie_check_change(const Merge *merge, const char *name);
/* Whether the change is of that side of the tie, which is `merge->tie.embedding` or `merge->tie.head`. */
bool tie_is_side(const Change *change, const char *side);
/* Whether the two were one tensor in training, so that what was done to that tensor reaches both. Call it only if that
 * matters: when the model has a tensor for each, it reads a sample, and may warn. */
bool tie_was_shared(Merge *merge, bool *was_shared);
