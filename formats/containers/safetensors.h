/* Reads the header of a safetensors file into a store. */
#pragma once

#include "tensor/store.h"

/* Whether the file starts like safetensors. */
bool safetensors_sniff(const Source *source, bool *is_safetensors, Error *err);
/* Checks the file's header and adds its arrays. A name that the store has already is an error. */
bool safetensors_add_file(Store *store, const Source *source, Arena *arena, Error *err);
