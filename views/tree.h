/* The mounted tree of a catalog; docs/layout.md describes it. */
#pragma once

#include "lib/catalog.h"
#include "views/node.h"

/* The float dtypes that qfs serves, indexed by ElementType. */
typedef struct {
    const char *folder;     /* "fp16" */
    const char *torch_name; /* "float16" */
} FloatView;
extern const FloatView float_views[FLOAT_OUTPUTS];

/* Lives as long as the arena. */
Tree *tree_create(Catalog *catalog, void (*on_variant_opened)(const Model *model), Arena *arena, Error *err);
