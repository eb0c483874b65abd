/* A quantizer's settings. Each is understood, known to be harmless, or warned about: one that qfs has never seen may
 * change what the stored numbers mean. */
#pragma once

#include "tensor/model.h"

/* Warns of each member that is neither in `known` nor harmless for every scheme, and of those that mean rotated
 * weights or an adapter. `known` is words with spaces between; one that ends in '*' is a prefix. */
bool settings_review(Model *model, const json_t *settings, const char *known, Error *err);
/* Reviews each object in a map from modules, or patterns of them, to their own settings. */
bool settings_review_each(Model *model, const json_t *map, const char *known, Error *err);

/* Requires that a setting is absent or is one of the words, in any case. A NULL ends them. */
bool settings_expect_word(const json_t *settings, const char *key, const char *const *words, Error *err);
