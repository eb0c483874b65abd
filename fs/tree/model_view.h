/* One model's part of the tree: its manifest, its tensors in each dtype, its checkpoint and its single files. */
#pragma once

#include "fs/tree/node.h"
#include "lib/catalog.h"

/* At the top there may be only a catalog, and under variants/ there is none. With one, the manifest reads every
 * variant's header, so it can have an owner of its own. */
bool model_view_add(Node *folder, Catalog *catalog, const Model *model, NodeOwner *manifest_owner, Error *err);
