/* Turns a GGUF model, and its vision file if it has one, into a Hugging Face checkpoint. */
#pragma once

#include "checkpoint/checkpoint.h"

Translate gguf_translate;
