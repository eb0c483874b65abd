/* What PEFT's adapter_config.json says about merging. */
#pragma once

#include "checkpoint/adapters/merge.h"

typedef struct {
    double alpha;
    List alphas; /* for some modules, in the order of the file */
    bool is_rank_stabilized, has_magnitudes, is_fan_in_fan_out;
    int64_t version; /* 0.19.1 is 19001; 0 if absent */
    const json_t *target_parameters, *token_indices;
} PeftConfig;

/* Refuses what a merge cannot express, and warns of keys that it does not know. */
bool peft_read_config(Merge *merge, PeftConfig *config);
double peft_scale(const PeftConfig *config, const char *path, uint64_t rank);
