/* A vocabulary's tokens in memory, as its original had them. */
#pragma once

#include "checkpoint/gguf/tokenizer/vocabulary.h"

#define SPACE_MARK "▁"

typedef struct {
    const char *text;
    float score;
    uint32_t type;
} Token;

typedef struct {
    const Vocabulary *vocabulary;
    Token *items;
    uint64_t count;
    int64_t ids[ROLE_COUNT]; /* the vocabulary's, and those that only the tokens give away */
} Tokens;

bool tokens_load(const Vocabulary *vocabulary, Tokens *tokens, Arena *arena, Error *err);
/* A new reference to the text of the token with that role, or to null. */
json_t *tokens_of_role(const Tokens *tokens, Role role);
/* Tells whether the token is matched in a text before any splitting. */
bool token_is_added(const Token *token);
/* Tells whether the token is in square brackets, as [CLS] and [unused0] are. */
bool token_is_bracketed(const Token *token);
/* Reads the string at the cursor, which must be valid UTF-8. */
const char *tokens_read_text(Cursor *cursor, uint64_t limit, Arena *arena);
/* A new list of objects, each with a "name" and a "template"; or NULL. */
json_t *tokens_read_chat_templates(const GgufMetadata *metadata, Error *err);
