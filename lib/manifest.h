/* Makes manifest.json, which describes a model and each of its tensors. */
#pragma once

#include "lib/catalog.h"
#include "lib/listing.h"

/* Returns everything but the tensors, as a new reference. Either the catalog or the model may be NULL. */
json_t *manifest_head(Catalog *catalog, const Model *model, Error *err);
/* Returns a tensor's entry as a new reference, or NULL if memory runs out. */
json_t *manifest_entry(const ListedTensor *listed);
/* Returns the whole text, which the caller frees. */
char *manifest_write(Catalog *catalog, const Model *model, const List *listing, Error *err);

/* Returns "variants/NAME". */
const char *manifest_variant_path(const Variant *variant, Arena *arena, Error *err);
/* Makes the array "adapters" from a list of AppliedAdapter. Returns NULL if memory runs out. */
json_t *manifest_adapters(const List *adapters);
