/* A Hugging Face tokenizer from the vocabulary in a GGUF header. */
#pragma once

#include "checkpoint/checkpoint.h"

/* Adds tokenizer.json and tokenizer_config.json, which are written when first looked at; or warns that it cannot. */
bool gguf_add_tokenizer(Model *model, Checkpoint *checkpoint, int64_t context_length, const char *default_pretokenizer,
                        Error *err);
