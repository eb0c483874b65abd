/* Names that count the shards of a model: model-00001-of-00003.safetensors, model_00001-of-00003.safetensors,
 * model-00001-of-00003.fp16.safetensors and the like. */
#pragma once

#include "base/arena.h"

typedef struct {
    const char *name;
    const char *digits, *after_digits; /* where the shard's number is in the name */
    unsigned long number, count;       /* the count is 0 if the name has none */
} ShardName;

ShardName shard_name_parse(const char *name);
/* Returns the name of another shard of the same model. */
char *shard_name_sibling(const ShardName *shard, unsigned long number, Arena *arena, Error *err);
