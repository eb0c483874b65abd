/* Helpers that all schemes use, to review their settings, go through their modules and check arrays. */
#pragma once

#include "formats/schemes/common/scheme.h"
#include "formats/schemes/common/settings.h"

/* Calls settings_review() with the scheme's lists. Quantized.settings have already been through it. */
bool quantized_review(const Quantized *quantized, const json_t *settings);
/* Puts the name of the settings' file before the error, and returns false. */
bool quantized_blame_settings(const Quantized *quantized);

/* Calls `add` for each array that is not taken and is named `stem` then `suffix`, which it marks as taken. Hides
 * the activation scales that go with the stem. */
typedef bool AddWeight(const Quantized *quantized, const char *stem, const Array *found, void *context);
bool quantized_each(const Quantized *quantized, const char *suffix, AddWeight *add, void *context);
/* Does so for only those arrays that pass a test. */
typedef bool ArrayTest(const Store *store, const Array *array);
bool quantized_each_if(const Quantized *quantized, const char *suffix, ArrayTest *test, AddWeight *add, void *context);
/* Fails, for that reason, if an array that ends so has not been taken. */
bool quantized_refuse_ending(const Quantized *quantized, const char *ending, const char *reason);
/* Requires a dtype, a rank, and no empty axis. */
bool quantized_expect_rank(const Array *array, TypeSet types, unsigned rank, Error *err);
/* Returns a copy of the array, with U8 read as the E8M0 that it holds. */
Array quantized_scales(const Array *scales);

/* A quantizer that stores a Conv1D layer as a linear one calls this after adding the module's weight. It marks a Conv1D
 * layer for the checkpoint to transpose back, or withholds the checkpoint if the model type does not tell. */
bool quantized_settle_conv1d(const Quantized *quantized, const char *module);
/* A quantizer that stores embeddings that way too calls this instead. It also withholds the checkpoint if the module
 * may be an embedding. */
bool quantized_require_linear(const Quantized *quantized, const char *module);
/* Keeps the scales of the KV cache and of activations out of the checkpoint, where nothing would load them. */
void quantized_omit_runtime_scales(const Quantized *quantized);
