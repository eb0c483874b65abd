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
/* The dtype that the model's config names, or TYPE_UNKNOWN. */
ElementType dense_folder_named_type(const Model *model);
/* That one, if there is one. Otherwise a quantized model has bf16, whose range is f32's, and any other model has the
 * dtype of most of its weights. */
ElementType dense_folder_usual_type(const Model *model);
/* For a caller that asks for no dtype: the usual one, and no plain tensor is rounded. */
ShardFormat dense_folder_usual_format(const Model *model);
