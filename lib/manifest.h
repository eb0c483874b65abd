/* manifest.json. */
#pragma once

#include "lib/catalog.h"
#include "lib/listing.h"

/* Everything but the tensors, as a new reference. Either the catalog or the model may be NULL. */
json_t *manifest_head(Catalog *catalog, const Model *model, Error *err);
/* A tensor's entry, as a new reference, or NULL. */
json_t *manifest_entry(const Listed *listed);
/* The whole text, to be freed. */
char *manifest_write(Catalog *catalog, const Model *model, const List *listing, Error *err);

/* "variants/NAME". */
const char *manifest_variant_path(const Variant *variant, Arena *arena, Error *err);
/* The array "adapters", from a list of AppliedAdapter. NULL is an allocation that failed. */
json_t *manifest_adapters(const List *adapters);
