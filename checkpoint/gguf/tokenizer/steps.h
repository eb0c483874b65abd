/* The steps of tokenizer.json around its model. */
#pragma once

#include "checkpoint/gguf/tokenizer/tokens.h"

/* Returns a new object with "normalizer", "pre_tokenizer", "post_processor" and "decoder". */
json_t *tokenizer_steps(const Tokens *tokens, Error *err);
