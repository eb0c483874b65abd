/* The text is streamed, because a JSON tree of a large vocabulary takes ten times the memory of its text. */
#include "checkpoint/gguf/tokenizer/writer.h"

#include <stdio.h>
#include <string.h>

#include "base/limits.h"
#include "base/list.h"
#include "base/scope.h"
#include "checkpoint/gguf/tokenizer/steps.h"

/* Writes `before`, then the value, taking the reference. A NULL value counts as an allocation that failed. */
static bool print(FILE *out, const char *before, json_t *value, Error *err)
{
    AUTO_JSON json_t *owned = value;
    if (!owned)
        return fail_memory(err);
    AUTO_FREE char *text = json_write(owned, 0, err);
    if (!text)
        return false;
    if (fprintf(out, "%s%s", before, text) < 0)
        return fail_memory(err);
    if ((uint64_t)ftell(out) > LIMIT_JSON_BYTES)
        return fail_as(err, ERROR_LIMIT, "the tokenizer is past the limit of %" PRIu64 " bytes", LIMIT_JSON_BYTES);
    return true;
}

static bool print_text(FILE *out, const char *text, Error *err)
{
    return fputs(text, out) >= 0 || fail_memory(err);
}

/* GGUF does not record which tokens swallow the spaces after them. Phi-3's do. */
static bool strips_right(const Vocabulary *vocabulary, const Token *token)
{
    return vocabulary->kind == VOCABULARY_SENTENCEPIECE &&
           json_string_is(json_member(vocabulary->metadata->shown, "general.architecture"), "phi3") &&
           strcmp(token->text, "<unk>") && strcmp(token->text, "<s>") && strcmp(token->text, "<|endoftext|>");
}

static bool print_added_tokens(FILE *out, const Tokens *tokens, Error *err)
{
    const Vocabulary *vocabulary = tokens->vocabulary;
    const char *separator = "\n";
    for (json_int_t id = 0; id < (json_int_t)tokens->count; id++) {
        const Token *token = &tokens->items[id];
        if (!token_is_added(token))
            continue;
        const bool strips_left = id == tokens->ids[ROLE_MASK] && vocabulary_is_roberta(vocabulary);
        json_t *entry = json_pack("{sI ss sb sb sb sb sb}", "id", id, "content", token->text, "single_word", false,
                                  "lstrip", strips_left, "rstrip", strips_right(vocabulary, token), "normalized", false,
                                  "special", token->type != TOKEN_USER_DEFINED);
        if (!print(out, separator, entry, err))
            return false;
        separator = ",\n";
    }
    return true;
}

/* Prints each token with its id, or for a unigram model with its score. */
static bool print_vocabulary(FILE *out, const Tokens *tokens, Error *err)
{
    const bool has_scores = tokens->vocabulary->kind == VOCABULARY_UNIGRAM;
    if (!print_text(out, has_scores ? ",\n\"vocab\":[" : ",\n\"vocab\":{", err))
        return false;
    for (uint64_t id = 0; id < tokens->count; id++) {
        const Token *token = &tokens->items[id];
        json_t *entry = has_scores ? json_pack("[sf]", token->text, token->score) : json_string(token->text);
        if (!print(out, id ? ",\n" : "\n", entry, err))
            return false;
        if (!has_scores && !print(out, ":", json_integer((json_int_t)id), err))
            return false;
    }
    return print_text(out, has_scores ? "]" : "}", err);
}

static bool print_listed_merges(FILE *out, Items merges, Error *err)
{
    AUTO_CURSOR Cursor cursor = {.span = merges.span, .err = err};
    for (uint64_t i = 0; i < merges.count; i++) {
        AUTO_ARENA Arena scratch = {0};
        const char *merge = tokens_read_text(&cursor, LIMIT_NAME_BYTES, &scratch);
        if (!merge || !print(out, i ? ",\n" : "\n", json_string(merge), err))
            return false;
    }
    return true;
}

static int compare_best_first(const void *a, const void *b)
{
    const Token *left = a;
    const Token *right = b;
    if (left->score != right->score)
        return left->score > right->score ? -1 : 1;
    if (left == right)
        return 0;
    /* Tokens of one score stay in the order of their ids. */
    return left < right ? -1 : 1;
}

/* SentencePiece joins any two neighbours that make a token, the best first. A token with a space is never made, since
 * the normalizer leaves none. */
static bool print_scored_merges(FILE *out, const Tokens *tokens, Error *err)
{
    enum { MAX_PIECE_BYTES = 1024 }; /* keeps the work linear; SentencePiece's own limit is 512 characters */
    AUTO_ARENA Arena scratch = {0};
    NameTable by_text = {0};
    List made = {0};
    for (const Token *token = tokens->items; token < tokens->items + tokens->count; token++) {
        const bool is_made =
            token->type == TOKEN_NORMAL && !strchr(token->text, ' ') && strlen(token->text) < MAX_PIECE_BYTES;
        if (!names_put(&by_text, &scratch, token->text, token, err))
            return false;
        if (is_made && !list_push(&made, &scratch, token, err))
            return false;
    }
    list_sort(&made, compare_best_first);
    const char *separator = "\n";
    list_each (const Token, token, &made) {
        char left[MAX_PIECE_BYTES] = {0};
        for (size_t cut = 1; token->text[0] && token->text[cut]; cut++) {
            left[cut - 1] = token->text[cut - 1];
            const char *right = token->text + cut;
            if (!names_get(&by_text, left) || !names_get(&by_text, right))
                continue;
            if (!print(out, separator, json_sprintf("%s %s", left, right), err))
                return false;
            separator = ",\n";
        }
    }
    return true;
}

static json_t *model_settings(const Tokens *tokens)
{
    const Vocabulary *vocabulary = tokens->vocabulary;
    switch (vocabulary->kind) {
    case VOCABULARY_BYTE_LEVEL:
        return json_pack("{ss sb}", "type", "BPE", "ignore_merges", vocabulary->pretokenizer->ignores_merges);
    case VOCABULARY_UNIGRAM:
        return json_pack("{ss sI sb}", "type", "Unigram", "unk_id", (json_int_t)tokens->ids[ROLE_UNKNOWN],
                         "byte_fallback", false);
    case VOCABULARY_WORDPIECE:
        return json_pack("{ss so ss si}", "type", "WordPiece", "unk_token", tokens_of_role(tokens, ROLE_UNKNOWN),
                         "continuing_subword_prefix", "##", "max_input_chars_per_word", 100);
    default:
        return json_pack("{ss so sb sb}", "type", "BPE", "unk_token", tokens_of_role(tokens, ROLE_UNKNOWN), "fuse_unk",
                         true, "byte_fallback", true);
    }
}

/* Prints an object without its braces. A NULL object counts as an allocation that failed. */
static bool print_members(FILE *out, json_t *object, const char *separator, Error *err)
{
    if (!object)
        return fail_memory(err);
    const char *key;
    const char *before = "";
    json_t *value;
    json_object_foreach (object, key, value) {
        if (!print(out, before, json_string(key), err) || !print(out, ":", json_incref(value), err))
            return false;
        before = separator;
    }
    return true;
}

static bool print_model(FILE *out, const Tokens *tokens, Error *err)
{
    const Vocabulary *vocabulary = tokens->vocabulary;
    AUTO_JSON json_t *settings = model_settings(tokens);
    if (!print_members(out, settings, ",", err) || !print_vocabulary(out, tokens, err))
        return false;
    if (vocabulary->kind == VOCABULARY_UNIGRAM || vocabulary->kind == VOCABULARY_WORDPIECE)
        return true;
    if (!print_text(out, ",\n\"merges\":[", err))
        return false;
    const bool is_printed = vocabulary->kind == VOCABULARY_SENTENCEPIECE
                                ? print_scored_merges(out, tokens, err)
                                : print_listed_merges(out, vocabulary->merges, err);
    return is_printed && print_text(out, "]", err);
}

static bool print_tokenizer(FILE *out, const Tokens *tokens, Error *err)
{
    AUTO_JSON json_t *steps = tokenizer_steps(tokens, err);
    if (!steps)
        return false;
    if (!print_text(out, "{\"version\":\"1.0\",\n", err) || !print_members(out, steps, ",\n", err))
        return false;
    if (!print_text(out, ",\n\"added_tokens\":[", err) || !print_added_tokens(out, tokens, err))
        return false;
    if (!print_text(out, "],\n\"model\":{", err) || !print_model(out, tokens, err))
        return false;
    return print_text(out, "}}\n", err);
}

char *tokenizer_write(const Tokens *tokens, Error *err)
{
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    if (!out)
        return as_null(fail_memory(err));
    const bool is_printed = print_tokenizer(out, tokens, err);
    const bool is_closed = !fclose(out) && text;
    if (is_printed && is_closed)
        return text;
    free(text);
    if (is_printed)
        return as_null(fail_memory(err));
    return NULL;
}
