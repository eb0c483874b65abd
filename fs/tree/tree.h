/* The mounted tree of a catalog; docs/layout.md describes it. */
#pragma once

#include "fs/tree/branch.h"

typedef struct {
    OpenState *open_state;
    Node *root;
    Branches branches;
} Tree;

/* The tree lives as long as the arena, which no other thread may use while its nodes are prepared. */
Tree *tree_create(Catalog *catalog, void (*on_variant_opened)(const Model *model), Arena *arena, Error *err);
