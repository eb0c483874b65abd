/* Only adapter= merges an adapter, and no other may pass for merged. */
#pragma once

#include "tensor/model.h"

/* Warns if the model's folder also holds an adapter. */
bool adapters_warn_of_neighbour(Model *model, Error *err);
/* If the model is an adapter, its checkpoint over that base would be the untuned model: warns, and withholds it. */
bool adapters_check_overlay(Model *model, const Model *base, Error *err);
