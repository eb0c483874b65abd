/* The settings of a compressed-tensors model. */
#pragma once

#include "tensor/model.h"

enum { MAX_SCHEMES = 64 };

/* How a config group quantizes weights. The modules that it targets are left out, since their shapes show that. */
typedef struct {
    int64_t bits;
    int64_t block_rows, block_columns; /* that share a scale; 0 for a whole axis */
    bool is_float, is_symmetric;
    bool is_scattered; /* its modules have a weight_g_idx */
} WeightScheme;

typedef struct {
    WeightScheme schemes[MAX_SCHEMES]; /* distinct */
    size_t scheme_count;
    bool is_dense;           /* nothing was compressed */
    bool packs_across_words; /* going by the version */
} CompressedConfig;

bool compressed_config_parse(const json_t *settings, CompressedConfig *config, Error *err);
/* Reviews the settings that quantized_review() does not reach. */
bool compressed_config_review(Model *model, const json_t *settings, Error *err);
