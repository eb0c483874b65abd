#pragma once

#include "checkpoint/gguf/translation.h"

bool gguf_configure_rope(Translation *translation);
/* Gives it its final form, once the mapping's settings have added to "rope_scaling". */
bool gguf_finish_rope(Translation *translation);
