/* What a module's name says of it, in any model type. */
#pragma once

#include <stdbool.h>

/* Each is the last word of a module's name. They are alternatives, for a pattern's @(...). */
#define INPUT_EMBEDDING_NAMES "embed_tokens|embed_in|embeddings|tok_embeddings|word_embeddings|wte"
#define TOKEN_EMBEDDING_NAMES INPUT_EMBEDDING_NAMES "|shared" /* also between an encoder and a decoder */
#define GPT2_LAYER_NAMES "c_attn|q_attn|c_proj|c_fc|c_fc2"

/* A table of tokens, of positions or of anything else. */
bool module_has_embedding_name(const char *module);
/* The Gpt2Layers of the model's type says what such a module is. */
bool module_has_gpt2_name(const char *module);
