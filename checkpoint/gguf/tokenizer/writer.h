/* The text of tokenizer.json. */
#pragma once

#include "checkpoint/gguf/tokenizer/tokens.h"

/* The caller frees the result. */
char *tokenizer_write(const Tokens *tokens, Error *err);
