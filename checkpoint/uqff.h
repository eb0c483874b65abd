/* Restores the original checkpoint from a UQFF model, which mistral.rs writes. */
#pragma once

#include "checkpoint/checkpoint.h"

Translate uqff_translate;
