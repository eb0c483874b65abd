/* A checkpoint's tensors as safetensors files with their index. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "lib/file.h"

/* Adds a NamedFile for each. Float tensors get `type`. */
bool shards_add(List *files, const Checkpoint *checkpoint, ElementType type, Arena *arena, Error *err);
