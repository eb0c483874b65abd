/* What config.json says about VPTQ layers. */
#pragma once

#include "formats/schemes/vptq/layer.h"

/* Each is a JSON object that maps names to layers' entries, or is NULL. */
typedef struct {
    json_t *by_name;
    json_t *by_last_component;
} VptqEntries;

/* Finds the VPTQ settings in any of the places that upstream has used. Returns NULL if there are none. */
json_t *vptq_settings(const json_t *config);
bool vptq_entries(json_t *settings, VptqEntries *entries, Error *err);
/* Returns NULL if the layer has no entry. */
const json_t *vptq_entry(const VptqEntries *entries, const char *layer);

typedef struct {
    bool is_packed, has_permutation, has_norm, has_bias;
} VptqFlags;

/* Fills all of the layer but its parts. `indices` and `bias`, which may be NULL, stand in for absent keys. */
bool vptq_read_entry(const json_t *entry, const Array *indices, const Array *bias, VptqLayer *layer, VptqFlags *flags,
                     Error *err);
/* These are the keys that an entry may have, as for settings_review(). */
extern const char vptq_entry_keys[];
