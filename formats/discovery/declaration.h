/* What a Hugging Face folder says of its own quantization. */
#pragma once

#include "formats/location.h"
#include "formats/schemes/common/scheme.h"

typedef struct {
    const Scheme *scheme;   /* NULL if none that qfs reads is declared */
    const json_t *settings; /* as in Quantized; they may be for a method that qfs does not read */
    const char *file;
} Declaration;

/* Returns the quantization settings in a config.json, or NULL. */
const json_t *declaration_in_config(const json_t *config);
bool declaration_find(Location *location, const Store *store, Declaration *declared, Error *err);
/* For a model that would be shown as dense: fails, by name, if anything declares a quantization. */
bool declaration_refuse_any(const Location *location, const Store *store, Error *err);
