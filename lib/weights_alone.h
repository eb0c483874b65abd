/* A model's tensors as safetensors files with its own metadata, and with no config beside them. The mount's single/ and
 * the exports that are no whole checkpoint both come from here, so they have the same bytes. */
#pragma once

#include "lib/own_metadata.h"
#include "lib/shards.h"

/* Adds a NamedFile for each shard and for their index. `listing` is a list of ListedTensor. */
bool weights_alone_list(const List *listing, const OwnMetadata *metadata, const ShardFormat *format, List *files,
                        Arena *arena, Error *err);

/* A single file has all of a model's tensors, under their stored names. */
typedef struct {
    const Model *model;
    OwnMetadata metadata;
    const char *error; /* why there is none: it could not be read, or would load as a wrong model */
} SingleFile;

/* Plans the file, and reads nothing. The model must not be a pipeline, which has a file for each component instead. */
bool single_file_plan(const Model *model, SingleFile *single, Arena *arena, Error *err);
/* Makes the header of a planned file that has no `error`. Its floats have that type. */
bool single_file_open(const SingleFile *single, ElementType type, File *file, Arena *arena, Error *err);
