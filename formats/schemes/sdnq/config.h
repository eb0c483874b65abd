/* SDNQ's settings, and what they say about one module. The tensors show neither its type nor its rotation. */
#pragma once

#include "formats/schemes/common/quantized.h"
#include "formats/schemes/sdnq/name_list.h"
#include "formats/schemes/sdnq/types.h"

/* A release as one number that compares as the release does. */
#define SDNQ_VERSION(major, minor, patch) (((major)*1000 + (minor)) * 1000 + (patch))

typedef struct {
    const Quantized *quantized;
    Arena *scratch;
    unsigned version;   /* 0 if the settings have none */
    List typed;         /* the members of modules_dtype_dict, in order */
    NameList overrides; /* the keys of modules_quant_config */
    NameList skipped;   /* modules_to_not_convert */
    bool has_convolutions;
} SdnqConfig;

typedef struct {
    SdnqType type;
    uint64_t longest_run; /* of its rotation; 0 if it has none */
    bool may_be_transposed;
    bool may_have_groups;
} SdnqModule;

/* The caller has set `quantized` and `scratch`. An error names the file. */
bool sdnq_read_config(SdnqConfig *config);
/* Reads the settings for the weight of that name. Fails if they ask for something that qfs does not read. */
bool sdnq_read_module(const SdnqConfig *config, const char *name, SdnqModule *module);
