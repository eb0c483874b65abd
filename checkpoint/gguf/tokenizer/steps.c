/* json_pack() and its kin pass a failed allocation on as NULL, so each step is checked once, when it is put. */
#include "checkpoint/gguf/tokenizer/steps.h"

#include <openssl/evp.h>
#include <string.h>

#include "base/scope.h"

static json_t *step(const char *type)
{
    return json_pack("{ss}", "type", type);
}

static json_t *replacement(const char *from, const char *to)
{
    return json_pack("{ss s{ss} ss}", "type", "Replace", "pattern", "String", from, "content", to);
}

static json_t *sequence(const char *key, json_t *steps)
{
    return json_pack("{ss so}", "type", "Sequence", key, steps);
}

static json_t *metaspace(const Vocabulary *vocabulary)
{
    return json_pack("{ss ss ss sb}", "type", "Metaspace", "replacement", SPACE_MARK, "prepend_scheme",
                     vocabulary->adds_space ? "always" : "never", "split", true);
}

static bool push_character_map(json_t *steps, Items map, Error *err)
{
    AUTO_FREE uint8_t *bytes = malloc(map.count);
    const size_t base64_bytes = map.count / 3 * 4 + 5; /* with a last, padded group and a NUL */
    AUTO_FREE uint8_t *base64 = malloc(base64_bytes);
    if (!bytes || !base64)
        return fail_memory(err);
    if (!span_read(map.span, 0, bytes, map.count, err))
        return false;
    EVP_EncodeBlock(base64, bytes, (int)map.count);
    return json_push(steps, json_pack("{ss ss}", "type", "Precompiled", "precompiled_charsmap", base64), err);
}

static bool has_capitals(const Tokens *tokens)
{
    for (const Token *token = tokens->items; token < tokens->items + tokens->count; token++) {
        if (token->type == TOKEN_NORMAL && !token_is_bracketed(token) &&
            strpbrk(token->text, "ABCDEFGHIJKLMNOPQRSTUVWXYZ"))
            return true;
    }
    return false;
}

/* Older files do not say whether the model is cased. */
static json_t *bert_normalizer(const Tokens *tokens)
{
    const json_t *keys = tokens->vocabulary->metadata->shown;
    const json_t *lowers = json_member(keys, "tokenizer.ggml.normalizer.lowercase");
    json_t *strips = json_member(keys, "tokenizer.ggml.normalizer.strip_accents");
    const bool is_uncased = json_is_boolean(lowers) ? json_is_true(lowers) : !has_capitals(tokens);
    return json_pack("{ss sb sb sO sb}", "type", "BertNormalizer", "clean_text", true, "handle_chinese_chars", true,
                     "strip_accents", json_is_boolean(strips) ? strips : json_null(), "lowercase", is_uncased);
}

/* Metaspace would not do, since it adds no mark to a text that starts with a space. */
static bool push_space_marking(json_t *steps, const Vocabulary *vocabulary, Error *err)
{
    if (vocabulary->adds_space &&
        !json_push(steps, json_pack("{ss ss}", "type", "Prepend", "prepend", SPACE_MARK), err))
        return false;
    return json_push(steps, replacement(" ", SPACE_MARK), err);
}

static bool put_normalizer(json_t *object, const Tokens *tokens, Error *err)
{
    const Vocabulary *vocabulary = tokens->vocabulary;
    const VocabularyKind kind = vocabulary->kind;
    const bool marks_spaces = kind == VOCABULARY_SENTENCEPIECE || kind == VOCABULARY_GEMMA4;
    AUTO_JSON json_t *steps = json_array();
    if (vocabulary->composes && !json_push(steps, step("NFC"), err))
        return false;
    if (marks_spaces && !push_space_marking(steps, vocabulary, err))
        return false;
    if (vocabulary->character_map.count && !push_character_map(steps, vocabulary->character_map, err))
        return false;
    if (kind == VOCABULARY_WORDPIECE && !json_push(steps, bert_normalizer(tokens), err))
        return false;

    json_t *normalizer = json_null();
    if (json_array_size(steps) == 1)
        normalizer = json_incref(json_array_get(steps, 0));
    else if (json_array_size(steps) > 1)
        normalizer = sequence("normalizers", json_incref(steps));
    return json_put(object, "normalizer", normalizer, err);
}

static json_t *pre_tokenizer(const Vocabulary *vocabulary)
{
    switch (vocabulary->kind) {
    case VOCABULARY_BYTE_LEVEL:
        return pretokenizer_to_json(vocabulary->pretokenizer);
    case VOCABULARY_UNIGRAM:
        if (!vocabulary->drops_extra_spaces)
            return metaspace(vocabulary);
        return sequence("pretokenizers", json_pack("[oo]", step("WhitespaceSplit"), metaspace(vocabulary)));
    case VOCABULARY_WORDPIECE:
        return step("BertPreTokenizer");
    default:
        return json_null();
    }
}

static json_t *decoder(const Vocabulary *vocabulary)
{
    switch (vocabulary->kind) {
    case VOCABULARY_BYTE_LEVEL:
        return pretokenizer_to_json(pretokenizer_named("gpt-2"));
    case VOCABULARY_UNIGRAM:
        return metaspace(vocabulary);
    case VOCABULARY_WORDPIECE:
        return json_pack("{ss ss sb}", "type", "WordPiece", "prefix", "##", "cleanup", true);
    default:
        return sequence("decoders", json_pack("[ooo{ss ss si si}]", replacement(SPACE_MARK, " "), step("ByteFallback"),
                                              step("Fuse"), "type", "Strip", "content", " ", "start",
                                              vocabulary->adds_space, "stop", 0));
    }
}

typedef struct {
    const Tokens *tokens;
    json_t *specials;
    Error *err;
} Template;

static bool push_special(const Template *template, json_t *pieces, Role role, int type_id)
{
    const json_int_t id = template->tokens->ids[role];
    const char *text = template->tokens->items[id].text;
    if (!json_push(pieces, json_pack("{s{ss si}}", "SpecialToken", "id", text, "type_id", type_id), template->err))
        return false;
    json_t *special = json_pack("{ss s[I] s[s]}", "id", text, "ids", id, "tokens", text);
    return json_put(template->specials, text, special, template->err);
}

/* Appends the token that comes before a text, if there is one. */
static bool push_opening(const Template *template, json_t *pieces, bool is_second, int type_id)
{
    const Vocabulary *vocabulary = template->tokens->vocabulary;
    if (is_second && vocabulary_is_roberta(vocabulary))
        return push_special(template, pieces, ROLE_SEPARATOR, type_id);
    if (is_second && vocabulary->kind == VOCABULARY_WORDPIECE)
        return true;
    return !vocabulary->adds_bos || push_special(template, pieces, ROLE_BOS, type_id);
}

/* Appends the first or the second text of a pair, between the tokens that the model expects around it. */
static bool push_text(const Template *template, json_t *pieces, bool is_second)
{
    const Vocabulary *vocabulary = template->tokens->vocabulary;
    const int type_id = is_second && !vocabulary_is_roberta(vocabulary) ? 1 : 0;
    if (!push_opening(template, pieces, is_second, type_id))
        return false;
    json_t *text = json_pack("{s{ss si}}", "Sequence", "id", is_second ? "B" : "A", "type_id", type_id);
    if (!json_push(pieces, text, template->err))
        return false;
    return !vocabulary->adds_eos || push_special(template, pieces, ROLE_EOS, type_id);
}

static bool put_post_processor(json_t *object, const Tokens *tokens, Error *err)
{
    AUTO_JSON json_t *single = json_array();
    AUTO_JSON json_t *pair = json_array();
    AUTO_JSON json_t *specials = json_object();
    const Template template = {.tokens = tokens, .specials = specials, .err = err};
    if (!push_text(&template, single, false))
        return false;
    if (!push_text(&template, pair, false) || !push_text(&template, pair, true))
        return false;
    json_t *processor = json_pack("{ss sO sO sO}", "type", "TemplateProcessing", "single", single, "pair", pair,
                                  "special_tokens", specials);
    return json_put(object, "post_processor", processor, err);
}

json_t *tokenizer_steps(const Tokens *tokens, Error *err)
{
    AUTO_JSON json_t *steps = json_object();
    if (!put_normalizer(steps, tokens, err))
        return NULL;
    if (!json_put(steps, "pre_tokenizer", pre_tokenizer(tokens->vocabulary), err))
        return NULL;
    if (!put_post_processor(steps, tokens, err))
        return NULL;
    if (!json_put(steps, "decoder", decoder(tokens->vocabulary), err))
        return NULL;
    return json_incref(steps);
}
