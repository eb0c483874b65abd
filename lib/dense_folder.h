/* A planned checkpoint in one dtype, as files: a config, side files, safetensors shards and their index. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "lib/shards.h"

typedef struct {
    const Checkpoint *checkpoint;
    ShardFormat format;
} DenseFolder;

/* Adds a NamedFile for each. Each of the checkpoint's components is a further folder, under listing_file_name(). */
bool dense_folder_list(const DenseFolder *folder, List *files, Arena *arena, Error *err);
/* The dtype that the model's config names, or else bf16, which cannot overflow. */
ElementType dense_folder_usual_type(const Model *model);
