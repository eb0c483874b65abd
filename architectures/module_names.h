/* What a module's name says of it, in any model type. */
#pragma once

#include <stdbool.h>

/* Each name is the last word of a module's name. Each macro lists alternatives, for use inside a pattern's @(...). */
#define INPUT_EMBEDDING_NAMES "embed_tokens|embed_in|embeddings|tok_embeddings|word_embeddings|wte"
/* T5 and its kin call the embedding "shared", since their encoder and decoder both use it. */
#define TOKEN_EMBEDDING_NAMES INPUT_EMBEDDING_NAMES "|shared"
#define GPT2_LAYER_NAMES "c_attn|q_attn|c_proj|c_fc|c_fc2"

/* Whether the name is that of an embedding table, of tokens, of positions or of anything else. */
bool module_has_embedding_name(const char *module);
/* Whether it is named like a layer of GPT-2. The model type's Gpt2Layers says what kind of layer that is. */
bool module_has_gpt2_name(const char *module);
