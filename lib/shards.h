/* A checkpoint's tensors as safetensors files with their index. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "lib/file.h"

typedef struct {
    ElementType type;     /* of float tensors */
    bool keeps_plain;     /* but for those that are not quantized, which stay as they are stored */
    uint64_t shard_bytes; /* SINGLE_FILE makes one file and no index */
} ShardFormat;
#define SINGLE_FILE UINT64_MAX

/* Adds a NamedFile for each. */
bool shards_add(List *files, const Checkpoint *checkpoint, const ShardFormat *format, Arena *arena, Error *err);
