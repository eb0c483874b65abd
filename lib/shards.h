/* Lays out a checkpoint's tensors as safetensors files, with their index. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "lib/file.h"

/* This rule says what becomes of a float tensor that is not quantized. */
typedef enum {
    PLAIN_ROUNDED,  /* it has the type of the others */
    PLAIN_LOSSLESS, /* it has that type if that holds every value of its own, and otherwise stays as it is */
    PLAIN_AS_STORED,
} PlainRule;

typedef struct {
    ElementType type; /* of float tensors */
    PlainRule plain;
    uint64_t shard_bytes; /* SINGLE_FILE makes one file and no index */
} ShardFormat;

#define SINGLE_FILE UINT64_MAX

/* Adds a NamedFile for each shard and for the index. */
bool shards_add(List *files, const Checkpoint *checkpoint, const ShardFormat *format, Arena *arena, Error *err);
