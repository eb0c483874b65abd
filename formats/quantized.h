/* What the formats that config.json declares in "quantization_config" have in common. */
#pragma once

#include "formats/format.h"

#define TYPES_FP8 (TYPE_BIT(TYPE_E8M0) - TYPE_BIT(TYPE_E4M3))
#define TYPES_E8M0 (TYPE_BIT(TYPE_E8M0) | TYPE_BIT(TYPE_U8))

/* A model that is being opened. */
typedef struct {
    Model *model;
    Store *store;
    const json_t *settings; /* NULL if nothing declares the quantization */
    const char *file;       /* that has the settings */
    Error *err;
} Quantized;

/* Whether the model has safetensors files, and declares that method. If it declares none, `recognize`, where set,
 * is asked about each array. */
Probe quantized_probe(Location *location, const char *method, bool (*recognize)(const Array *array), Error *err);
bool quantized_begin(Quantized *quantized, Model *model, Location *location, Error *err);
/* Warns, and withholds the checkpoint, if the settings say that the weights were rotated. quantized_begin() checks the
 * model's main settings. */
bool quantized_check_rotation(Model *model, const json_t *settings, Error *err);
/* Fails, with the settings' file before the error. */
bool quantized_blame_settings(const Quantized *quantized);
/* Requires that a setting is absent or is one of the words, in any case. A NULL ends them. */
bool quantized_expect_word(const json_t *settings, const char *key, const char *const *words, Error *err);

/* Calls `add` for each array that is not taken and is named `stem` then `suffix`, which it marks as taken. Hides
 * the activation scales that go with the stem. */
typedef bool AddWeight(const Quantized *quantized, const char *stem, const Array *found, void *context);
bool quantized_each(const Quantized *quantized, const char *suffix, AddWeight *add, void *context);
/* Requires a dtype, a rank, and no empty axis. */
bool quantized_expect_rank(const Array *array, TypeSet types, unsigned rank, Error *err);
/* A copy of the array, with U8 read as the E8M0 that it holds. */
Array quantized_scales(const Array *scales);

/* For quantizers that store every layer as a linear one: withholds the checkpoint if the module may be another kind. */
bool quantized_require_linear(const Quantized *quantized, const char *module);
/* Keeps the scales of the KV cache and of activations out of the checkpoint, where nothing would load them. */
void quantized_omit_runtime_scales(const Quantized *quantized);

/* Adds the other tensors. Refuses an integer weight, or a matrix of one of the types `float_codes`: its scales
 * must be missing. */
bool quantized_finish(const Quantized *quantized, TypeSet float_codes);
