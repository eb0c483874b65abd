/* Selects the tensors of a model that a command or a job is about. */
#pragma once

#include "lib/listing.h"

typedef enum { NAMES_UNSAID, NAMES_STORED, NAMES_CHECKPOINT } Names;

/* Fills a list of ListedTensor, under the stored names unless the checkpoint's are asked for. Fails with the reason if
 * there is no checkpoint. `source` is for the message. */
bool selection_list(const Model *model, const char *source, Names names, List *listing, Arena *arena, Error *err);
/* Whether the name matches one of the globs, as every name does if there are none. */
bool selection_has(const List *globs, const char *name);
/* Fails if one of the globs matches nothing in a list of ListedTensor. */
bool selection_check(const List *globs, const char *source, const List *listing, Error *err);
/* Makes that check, and then keeps only the tensors that the globs match. */
bool selection_apply(const List *globs, const char *source, List *listing, Error *err);
