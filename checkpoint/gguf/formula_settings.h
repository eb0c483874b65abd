/* The functions of formulas that read the metadata and the base's config, or calculate a setting. */
#pragma once

#include "checkpoint/gguf/formula.h"

extern const Function formula_setting_functions[];
