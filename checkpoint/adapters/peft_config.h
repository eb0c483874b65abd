/* What PEFT's adapter_config.json says about merging. */
#pragma once

#include "checkpoint/adapters/peft_targets.h"

typedef struct {
    double alpha;
    PatternSet alphas, ranks; /* of JSON numbers, for some modules */
    bool are_ranks_known;     /* false if rank_pattern has an expression that qfs cannot match */
    PeftTargets targets;
    bool is_rank_stabilized, has_magnitudes, is_fan_in_fan_out;
    int64_t version; /* 0.19.1 is 19001; 0 if absent */
    const json_t *target_parameters, *token_indices;
} PeftConfig;

/* Refuses what a merge cannot express, and warns of keys that it does not know. */
bool peft_read_config(Merge *merge, PeftConfig *config);
double peft_scale(const PeftConfig *config, const char *path, uint64_t rank);
/* Fails, as PEFT does, if the config gives the factors at `path` another rank. */
bool peft_check_rank(const Merge *merge, const PeftConfig *config, const char *path, uint64_t rank);
