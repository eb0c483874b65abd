/* Writes a mapping's settings into a config. */
#pragma once

#include "checkpoint/gguf/translation.h"

/* A NULL list sets nothing. */
bool gguf_apply_settings(Translation *translation, const Setting *settings, json_t *object);
/* Copies those of the listed keys that the base has into the translation's config. */
bool gguf_restore_lost(Translation *translation, const char *paths);
