#pragma once

#include "formats/scheme.h"

/* Ends with NULL. Where a config declares several, the first is the model's. */
extern const Scheme *const schemes[];
