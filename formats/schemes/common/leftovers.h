/* The check that keeps packed words and unscaled codes from being shown as weights. */
#pragma once

#include "tensor/store.h"

/* Fails if an array that no format took is evidently part of a quantized weight. Call it before model_add_rest(). */
bool leftovers_refuse(const Store *store, Error *err);
