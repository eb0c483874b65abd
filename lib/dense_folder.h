/* Lays out a planned checkpoint, in one dtype, as files: a config, side files, safetensors shards and their index. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "lib/shards.h"

typedef struct {
    const Checkpoint *checkpoint;
    ShardFormat format;
} DenseFolder;

/* Adds a NamedFile for each file. Each of the checkpoint's components is a further folder, named by
 * listing_file_name(). */
bool dense_folder_list(const DenseFolder *folder, List *files, Arena *arena, Error *err);
/* Returns the dtype that the model's config names, or TYPE_UNKNOWN. */
ElementType dense_folder_named_type(const Model *model);
/* Returns the config's dtype, if it names one. Otherwise a quantized model has bf16, whose range is f32's, and any
 * other model has the dtype of most of its weights. */
ElementType dense_folder_usual_type(const Model *model);
/* Returns the format for a caller that asks for no dtype. It has the usual type, and rounds no plain tensor. */
ShardFormat dense_folder_usual_format(const Model *model);
