/* Restores a model from a quantizer that knows only linear layers. Those split fused experts into numbered modules.
 * transformers joins them again for some model types; for the others it would fill the experts at random, and run.
 * Such quantizers also store GPT-2's Conv1D layers as linear ones, which is the transpose. */
#pragma once

#include "checkpoint/checkpoint.h"

Translate linear_translate;
