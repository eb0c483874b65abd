/* Writes a config's rotary embedding. GGUF keeps some kinds of scaling as settings, and others as tensors of one
 * divisor for each frequency. The config uses the keys of transformers 4, which version 5 reads too. It also has those
 * of version 5 where only they can tell the kinds of layers apart. */
#pragma once

#include "checkpoint/gguf/translation.h"

bool gguf_configure_rope(Translation *translation);
/* Gives the rotary settings their final form, once the mapping's settings have added to "rope_scaling". */
bool gguf_finish_rope(Translation *translation);
