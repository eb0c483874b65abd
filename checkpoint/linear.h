/* Quantizers that know only linear layers split a model's fused experts into numbered modules. transformers joins
 * those again for some model types; for the others it would fill the experts at random, and run. They also store
 * GPT-2's Conv1D layers as linear ones, which is the transpose. */
#pragma once

#include "checkpoint/checkpoint.h"

Translate linear_translate;
