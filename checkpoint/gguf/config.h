/* Builds config.json from GGUF metadata, and from the original's config where the converter lost a setting. */
#pragma once

#include "checkpoint/gguf/translation.h"

/* Picks the mapping. `base` is the config of the same part of a base model, or NULL. */
bool gguf_choose_mapping(Translation *translation, const json_t *base);
/* Sets a language model's token ids and rotary embedding, and then any file's own settings. */
bool gguf_configure(Translation *translation);
bool gguf_check_settings_taken(const Translation *translation);
