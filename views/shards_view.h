/* A checkpoint's tensors as safetensors files with their index. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "views/node.h"

/* Float tensors get `type`. */
bool shards_view_add(Tree *tree, Node *folder, const Checkpoint *checkpoint, ElementType type, Error *err);
