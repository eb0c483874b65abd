#pragma once

#include "checkpoint/gguf/translation.h"

/* Chooses the architecture, and fills the config but for what the tensors and the rotary embedding decide. */
bool gguf_start_config(Translation *translation);
/* Fails if a setting that matters is left. */
bool gguf_check_settings_taken(const Translation *translation);
