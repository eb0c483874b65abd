#include "checkpoint/gguf/tokenizer/tokens.h"

#include <math.h>
#include <string.h>

#include "base/limits.h"
#include "base/text.h"

const char *tokens_read_text(Cursor *cursor, uint64_t limit, Arena *arena)
{
    const char *text = gguf_read_text(cursor, "a string of the tokenizer", limit, arena);
    if (text && !text_is_valid(text))
        cursor_mark_failed(cursor, ERROR_DAMAGED, "the tokenizer's string \"%.80s\" is not valid UTF-8", text);
    return cursor->failed ? NULL : text;
}

bool token_is_added(const Token *token)
{
    return token->type >= TOKEN_UNKNOWN && token->type <= TOKEN_USER_DEFINED;
}

bool token_is_bracketed(const Token *token)
{
    return token->text[0] == '[' && text_ends_with(token->text, "]");
}

static bool read_tokens(Tokens *tokens, Arena *arena, Error *err)
{
    const Vocabulary *vocabulary = tokens->vocabulary;
    AUTO_CURSOR Cursor texts = {.span = vocabulary->tokens.span, .err = err};
    AUTO_CURSOR Cursor types = {.span = vocabulary->types.span, .err = err};
    AUTO_CURSOR Cursor scores = {.span = vocabulary->scores.span, .err = err};
    for (Token *token = tokens->items; token < tokens->items + tokens->count; token++) {
        token->type = cursor_u32(&types);
        token->score = vocabulary->scores.count ? vocabulary_next_score(vocabulary, &scores) : 0;
        if (types.failed || scores.failed || !(token->text = tokens_read_text(&texts, LIMIT_NAME_BYTES, arena)))
            return false;
        if (!isfinite(token->score))
            return fail(err, "the tokenizer's string \"%.80s\" has the score %g", token->text, token->score);
    }
    return true;
}

/* The converter marks the start of a word, where WordPiece marks the rest. */
static bool restore_word_pieces(Tokens *tokens, Arena *arena, Error *err)
{
    for (Token *token = tokens->items; token < tokens->items + tokens->count; token++) {
        if (token->type == TOKEN_CONTROL || token_is_bracketed(token))
            continue;
        token->text = text_starts_with(token->text, SPACE_MARK) ? token->text + strlen(SPACE_MARK)
                                                                : arena_printf(arena, err, "##%s", token->text);
        if (!token->text)
            return false;
    }
    return true;
}

/* The converter leaves placeholders for the tokens that are not in the SentencePiece model: XLM-R's mask, and T5's
 * sentinels, which count down. */
static bool restore_placeholders(Tokens *tokens, Arena *arena, Error *err)
{
    enum { T5_PIECES = 32000, T5_SENTINELS = 100 };
    uint64_t pieces = tokens->count;
    while (pieces && tokens->items[pieces - 1].type == TOKEN_UNUSED)
        pieces--;
    if (vocabulary_is_roberta(tokens->vocabulary)) {
        const uint64_t mask = tokens->ids[ROLE_MASK] < 0 ? pieces : (uint64_t)tokens->ids[ROLE_MASK];
        if (mask < tokens->count && tokens->items[mask].type == TOKEN_UNUSED) {
            tokens->items[mask] = (Token){"<mask>", 0, TOKEN_CONTROL};
            tokens->ids[ROLE_MASK] = (int64_t)mask;
        }
        return true;
    }
    for (int i = 0; pieces == T5_PIECES && tokens->count >= pieces + T5_SENTINELS && i < T5_SENTINELS; i++) {
        Token *token = &tokens->items[pieces + T5_SENTINELS - 1 - i];
        *token = (Token){arena_printf(arena, err, "<extra_id_%d>", i), 0, TOKEN_CONTROL};
        if (!token->text)
            return false;
    }
    return true;
}

/* The converter records the ids that the original's tokenizer_config.json has, which may be none. */
static void find_roles(Tokens *tokens)
{
    const Vocabulary *vocabulary = tokens->vocabulary;
    const bool lacks_unknown =
        vocabulary->scores.count && !json_member(vocabulary->metadata->shown, "tokenizer.ggml.unknown_token_id");
    const bool lacks_mask = vocabulary_is_roberta(vocabulary) && vocabulary->ids[ROLE_MASK] < 0;
    memcpy(tokens->ids, vocabulary->ids, sizeof tokens->ids);
    for (int64_t id = 0; id < (int64_t)tokens->count; id++) {
        if (lacks_unknown && tokens->items[id].type == TOKEN_UNKNOWN)
            tokens->ids[ROLE_UNKNOWN] = id;
        if (lacks_mask && !strcmp(tokens->items[id].text, "<mask>"))
            tokens->ids[ROLE_MASK] = id;
    }
}

bool tokens_load(const Vocabulary *vocabulary, Tokens *tokens, Arena *arena, Error *err)
{
    const uint64_t count = vocabulary->tokens.count;
    const VocabularyKind kind = vocabulary->kind;
    *tokens = (Tokens){vocabulary, arena_array(arena, count, sizeof(Token), err), count};
    if (!tokens->items || !read_tokens(tokens, arena, err))
        return false;
    find_roles(tokens);
    if (kind != VOCABULARY_UNIGRAM && kind != VOCABULARY_WORDPIECE)
        return true;
    if (!(kind == VOCABULARY_UNIGRAM ? restore_placeholders : restore_word_pieces)(tokens, arena, err))
        return false;
    /* These only pad the list to the embedding's length. */
    while (tokens->count && tokens->items[tokens->count - 1].type == TOKEN_UNUSED)
        tokens->count--;
    return true;
}

json_t *tokens_of_role(const Tokens *tokens, Role role)
{
    return tokens->ids[role] < 0 ? json_null() : json_string(tokens->items[tokens->ids[role]].text);
}
