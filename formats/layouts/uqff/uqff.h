/* What the files of the UQFF reader share. */
#pragma once

#include "formats/format.h"
#include "formats/layouts/uqff/layer.h"

#define UQFF_REPORT "uqff_report.json"
#define UQFF_RESIDUAL "residual.safetensors"

/* variants.c. A variant's context is the report's entry for it, or NULL. */
bool uqff_list_variants(Location *location, List *variants, Error *err);

/* The merged headers of a variant's files. It starts as all zeros. */
typedef struct {
    Store store;
    List versions; /* of Array: the version scalars of 1.x, which may repeat and so are not in the store */
} Shards;

/* named.c: the 1.x container, in which a layer is several named tensors. */
/* Counts the layers, and fails where the names alone show that one is not whole. */
bool named_count_layers(const Shards *shards, size_t *count, Error *err);
bool named_add_layers(Model *model, Shards *shards, Error *err);

/* legacy.c: the 0.x container, in which a layer is one numbered blob. */
bool legacy_add_layers(Model *model, Shards *shards, const Store *residual, Error *err);

/* legacy_names.c. Gives modules' names to checked layers, which are in order and named by their numbers.
 * Fails, with the reason, unless the model matches a known list exactly; some names may then have changed. */
bool legacy_name_layers(Model *model, Layer *layers, size_t count, const Store *residual, Error *err);

/* gguf_order.c. Warns and withholds the checkpoint if the model has rows in llama.cpp's order. */
bool uqff_check_for_gguf_order(Model *model, Error *err);

/* lost_shard.c. Withholds the checkpoint if the model lacks layers that its other tensors imply. */
bool uqff_check_for_lost_shard(Model *model, Error *err);
