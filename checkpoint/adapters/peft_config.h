/* What PEFT's adapter_config.json says about merging. */
#pragma once

#include "checkpoint/adapters/peft_blocks.h"
#include "checkpoint/adapters/peft_targets.h"

enum { PEFT_0_18 = 18000, PEFT_0_19 = 19000 };

typedef struct {
    double alpha;
    PatternSet alphas, ranks; /* of JSON numbers, for some modules */
    bool are_ranks_known;     /* false if rank_pattern has an expression that qfs cannot match */
    PeftTargets targets;
    PeftBlocks blocks;
    bool is_rank_stabilized, has_magnitudes, is_fan_in_fan_out;
    bool keeps_tie;   /* "ensure_weight_tying": a tied head is trained as one with the embedding */
    bool is_for_head; /* its task is to predict tokens */
    int64_t version;  /* 0.19.1 is 19001; 0 if absent */
    const json_t *target_parameters, *token_indices;
} PeftConfig;

/* A tensor's name, or the start of one, as a path in the model. */
const char *peft_path(const char *name);

/* Refuses what a merge cannot express, and warns of keys that it does not know. */
bool peft_read_config(Merge *merge, PeftConfig *config);
double peft_scale(const PeftConfig *config, const char *path, uint64_t rank);
/* Fails for LoRA or trainable tokens on an embedding that the adapter's version of PEFT ran as another model. */
bool peft_check_embedding(const Merge *merge, const PeftConfig *config, const Change *change);
/* Fails, as PEFT does, if the config gives the factors at `path` another rank. */
bool peft_check_rank(const Merge *merge, const PeftConfig *config, const char *path, uint64_t rank);
