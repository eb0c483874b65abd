/* Quantizers that know only linear layers split a model's fused experts into numbered modules. transformers joins
 * those again for some model types; for the others it would fill the experts at random, and run. */
#pragma once

#include "checkpoint/checkpoint.h"

Translate linear_translate;
