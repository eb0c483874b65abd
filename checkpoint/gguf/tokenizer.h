/* A Hugging Face tokenizer from the vocabulary in a GGUF header. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "formats/containers/gguf_metadata.h"

/* Adds tokenizer.json and tokenizer_config.json, which are written when first looked at; or warns that it cannot. */
bool gguf_add_tokenizer(Model *model, Checkpoint *checkpoint, const GgufMetadata *metadata, Error *err);
