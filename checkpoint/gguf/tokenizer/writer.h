/* The text of tokenizer.json. */
#pragma once

#include "checkpoint/gguf/tokenizer/tokens.h"

/* To be freed. */
char *tokenizer_write(const Tokens *tokens, Error *err);
