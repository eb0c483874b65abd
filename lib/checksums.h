/* Collects and verifies the checksums of a model, over all of its files. */
#pragma once

#include "io/checksum.h"
#include "tensor/model.h"

/* Fills a list of Checksum with those of the model, its components, its side files, its adapters and its projector, and
 * of its base if that supplies tensors. */
bool checksums_of_model(const Model *model, List *checksums, Arena *arena, Error *err);
/* Keeps the checksums that cover exactly one stored part of a tensor in `listing`, a list of ListedTensor. */
bool checksums_keep_within(List *checksums, const List *listing, Error *err);
/* Drops the checksums of zip entries that hold no part of the model. */
void checksums_keep_used(List *checksums);
/* Stops at the first that does not match. `progress` may be NULL. */
bool checksums_verify(const List *checksums, Progress *progress, Error *err);
