/* The tokens that end a reply. */
#pragma once

#include "formats/containers/gguf_metadata.h"

/* A config's eos_token_id, as a new reference: null, an id below `limit`, or a list that starts with the EOS. */
json_t *gguf_stop_token_ids(const GgufMetadata *metadata, int64_t limit, Error *err);
/* Whether llama.cpp stops at a token with this text. */
bool gguf_is_stop_text(const char *text);
