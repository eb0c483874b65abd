/* One model's part of the tree: its manifest, its tensors in each dtype, its checkpoint and its single files. */
#pragma once

#include "fs/tree/node.h"
#include "lib/catalog.h"

/* At the top of the mount `model` may be NULL, and under variants/ `catalog` is. With a catalog, the manifest reads
 * every variant's header, so it can be given an owner of its own. */
bool model_view_add(Node *folder, Catalog *catalog, const Model *model, NodeOwner *manifest_owner, Error *err);
