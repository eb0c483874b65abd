/* The mounted tree of a catalog; docs/layout.md describes it. */
#pragma once

#include "lib/catalog.h"
#include "views/node.h"

/* Lives as long as the arena. */
Tree *tree_create(Catalog *catalog, void (*on_variant_opened)(const Model *model), Arena *arena, Error *err);
