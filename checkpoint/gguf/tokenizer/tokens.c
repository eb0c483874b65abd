#include "checkpoint/gguf/tokenizer/tokens.h"

#include <math.h>
#include <string.h>

#include "base/limits.h"
#include "base/text.h"
#include "checkpoint/gguf/tokenizer/stops.h"

#define TEMPLATE_KEY "tokenizer.chat_template"
enum { MAX_TEMPLATE_BYTES = 1 << 20, MAX_TEMPLATES = 64 };

const char *tokens_read_text(Cursor *cursor, uint64_t limit, Arena *arena)
{
    const char *text = gguf_read_text(cursor, "a string of the tokenizer", limit, arena);
    if (text && !text_is_valid(text))
        cursor_mark_failed(cursor, ERROR_DAMAGED, "the tokenizer's string \"%.80s\" is not valid UTF-8", text);
    return cursor->failed ? NULL : text;
}

json_t *tokens_read_chat_templates(const GgufMetadata *metadata, Error *err)
{
    AUTO_JSON json_t *templates = json_array();
    if (!templates)
        return as_null(fail_memory(err));
    const char *key;
    const json_t *shown;
    json_object_foreach (metadata->shown, key, shown) {
        const bool is_default = !strcmp(key, TEMPLATE_KEY);
        const GgufValue *value = names_get(&metadata->values, key);
        if ((!is_default && !text_starts_with(key, TEMPLATE_KEY ".")) || !value || value->type != GGUF_STRING)
            continue;
        if (json_array_size(templates) == MAX_TEMPLATES)
            return as_null(
                fail_as(err, ERROR_LIMIT, "the tokenizer is past the limit of %d chat templates", MAX_TEMPLATES));
        AUTO_CURSOR Cursor cursor = {.span = value->span, .err = err};
        AUTO_ARENA Arena scratch = {0};
        const char *text = tokens_read_text(&cursor, MAX_TEMPLATE_BYTES, &scratch);
        const char *name = is_default ? "default" : key + strlen(TEMPLATE_KEY ".");
        if (!text || !json_push(templates, json_pack("{ss ss}", "name", name, "template", text), err))
            return NULL;
    }
    return json_incref(templates);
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
        if (types.failed || scores.failed)
            return false;
        token->text = tokens_read_text(&texts, LIMIT_NAME_BYTES, arena);
        if (!token->text)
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
            tokens->items[mask] = (Token){.text = "<mask>", .type = TOKEN_CONTROL};
            tokens->ids[ROLE_MASK] = (int64_t)mask;
        }
        return true;
    }
    if (pieces != T5_PIECES || tokens->count < pieces + T5_SENTINELS)
        return true;
    for (int i = 0; i < T5_SENTINELS; i++) {
        Token *token = &tokens->items[pieces + T5_SENTINELS - 1 - i];
        *token = (Token){.text = arena_printf(arena, err, "<extra_id_%d>", i), .type = TOKEN_CONTROL};
        if (!token->text)
            return false;
    }
    return true;
}

/* Collects each <WORD> of a template as a key. */
static bool collect_tags(const char *template, json_t *tags, Error *err)
{
    for (const char *start = strchr(template, '<'); start; start = strchr(start + 1, '<')) {
        const size_t inside = strcspn(start + 1, "<>");
        const bool is_tag = inside && start[1 + inside] == '>';
        if (is_tag && json_object_setn(tags, start, inside + 2, json_true()))
            return fail_memory(err);
    }
    return true;
}

/* The converter makes SentencePiece's user-defined pieces ordinary tokens, unless tokenizer_config.json lists them. No
 * merge leads to them, so a chat's markers would be spelled out. */
static bool restore_markers(Tokens *tokens, Error *err)
{
    static const char gemmas_markers[] = "<start_of_turn> <start_of_image> <end_of_image>";
    AUTO_JSON json_t *templates = tokens_read_chat_templates(tokens->vocabulary->metadata, err);
    AUTO_JSON json_t *tags = json_object();
    if (!templates || !collect_tags(gemmas_markers, tags, err))
        return false;
    for (size_t i = 0; i < json_array_size(templates); i++) {
        const json_t *template = json_object_get(json_array_get(templates, i), "template");
        if (!collect_tags(json_string_value(template), tags, err))
            return false;
    }
    for (Token *token = tokens->items; token < tokens->items + tokens->count; token++) {
        if (token->type == TOKEN_NORMAL && (json_object_get(tags, token->text) || gguf_is_stop_text(token->text)))
            token->type = TOKEN_CONTROL;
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
    *tokens = (Tokens){.vocabulary = vocabulary, .count = count};
    tokens->items = arena_array(arena, count, sizeof(Token), err);
    if (!tokens->items || !read_tokens(tokens, arena, err))
        return false;
    find_roles(tokens);
    if (kind == VOCABULARY_SENTENCEPIECE)
        return restore_markers(tokens, err);
    if (kind != VOCABULARY_UNIGRAM && kind != VOCABULARY_WORDPIECE)
        return true;
    if (kind == VOCABULARY_UNIGRAM && !restore_placeholders(tokens, arena, err))
        return false;
    if (kind == VOCABULARY_WORDPIECE && !restore_word_pieces(tokens, arena, err))
        return false;
    /* Unused tokens at the end only pad the list to the embedding's length. */
    while (tokens->count && tokens->items[tokens->count - 1].type == TOKEN_UNUSED)
        tokens->count--;
    return true;
}

json_t *tokens_of_role(const Tokens *tokens, Role role)
{
    return tokens->ids[role] < 0 ? json_null() : json_string(tokens->items[tokens->ids[role]].text);
}
