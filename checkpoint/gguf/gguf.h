#pragma once

#include "checkpoint/checkpoint.h"

Translate gguf_translate;
