/* What schemes have in common. */
#pragma once

#include "formats/scheme.h"

/* Warns, and withholds the checkpoint, if the settings say that the weights were rotated. Those in
 * Quantized.settings have been checked. */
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
