#include "checkpoint/gguf/tokenizer/tokens.h"

#include <math.h>
#include <string.h>

#include "base/limits.h"
#include "base/text.h"

const char *tokens_read_text(Cursor *cursor, uint64_t limit, Arena *arena)
{
    const char *text = gguf_read_text(cursor, "a string of the tokenizer", limit, arena);
    if (text && !text_is_valid(text))
        gguf_mark_failed(cursor, ERROR_DAMAGED, "the tokenizer's string \"%.80s\" is not valid UTF-8", text);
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

/* The converter leaves placeholders for the tokens that are not in the SentencePiece model: T5's sentinels, which count
 * down, and XLM-R's mask. */
static bool restore_placeholders(Tokens *tokens, Arena *arena, Error *err)
{
    enum { T5_PIECES = 32000, T5_SENTINELS = 100 };
    const Vocabulary *vocabulary = tokens->vocabulary;
    const int64_t mask = vocabulary->ids[ROLE_MASK];
    if (mask >= 0 && tokens->items[mask].type == TOKEN_UNUSED)
        tokens->items[mask] = (Token){"<mask>", 0, TOKEN_CONTROL};
    const bool lacks_sentinels = tokens->count >= T5_PIECES + T5_SENTINELS &&
                                 tokens->items[T5_PIECES - 1].type != TOKEN_UNUSED &&
                                 tokens->items[T5_PIECES].type == TOKEN_UNUSED && !vocabulary_is_roberta(vocabulary);
    for (int i = 0; lacks_sentinels && i < T5_SENTINELS; i++) {
        Token *token = &tokens->items[T5_PIECES + T5_SENTINELS - 1 - i];
        if (token->type == TOKEN_UNUSED &&
            !(*token = (Token){arena_printf(arena, err, "<extra_id_%d>", i), 0, TOKEN_CONTROL}).text)
            return false;
    }
    return true;
}

bool tokens_load(const Vocabulary *vocabulary, Tokens *tokens, Arena *arena, Error *err)
{
    const uint64_t count = vocabulary->tokens.count;
    const VocabularyKind kind = vocabulary->kind;
    *tokens = (Tokens){vocabulary, arena_array(arena, count, sizeof(Token), err), count, vocabulary->ids[ROLE_UNKNOWN]};
    if (!tokens->items || !read_tokens(tokens, arena, err) ||
        (kind == VOCABULARY_WORDPIECE && !restore_word_pieces(tokens, arena, err)) ||
        (kind == VOCABULARY_UNIGRAM && !restore_placeholders(tokens, arena, err)))
        return false;
    /* An assumed id may be wrong, as for Gemma, while the type is the original's own. */
    const bool has_key = json_member(vocabulary->metadata->shown, "tokenizer.ggml.unknown_token_id");
    for (uint64_t id = 0; vocabulary->scores.count && !has_key && id < count; id++)
        tokens->unknown_id = tokens->items[id].type == TOKEN_UNKNOWN ? (int64_t)id : tokens->unknown_id;
    /* These only pad the list to the embedding's length. */
    while ((kind == VOCABULARY_UNIGRAM || kind == VOCABULARY_WORDPIECE) && tokens->count &&
           tokens->items[tokens->count - 1].type == TOKEN_UNUSED)
        tokens->count--;
    return true;
}

json_t *tokens_of_role(const Tokens *tokens, Role role)
{
    const int64_t id = role == ROLE_UNKNOWN ? tokens->unknown_id : tokens->vocabulary->ids[role];
    return id < 0 ? json_null() : json_string(tokens->items[id].text);
}
