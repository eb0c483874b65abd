#pragma once

#include "checkpoint/gguf/translation.h"

bool gguf_configure_rope(Translation *translation);
