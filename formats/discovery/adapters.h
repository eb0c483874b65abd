/* Warnings about adapters that are not merged. Only the option adapter= merges one, and no other may seem to be. */
#pragma once

#include "tensor/model.h"

bool adapters_is_file_name(const char *name);
/* For a model without adapter=: warns if its folder also holds an adapter. If its config names one, it has no
 * checkpoint either. */
bool adapters_warn_of_neighbour(Model *model, Error *err);
/* If the model is an adapter, its checkpoint over that base would be the untuned model: warns, and withholds it. */
bool adapters_check_overlay(Model *model, const Model *base, Error *err);
