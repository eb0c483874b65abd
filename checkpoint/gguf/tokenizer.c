#include "checkpoint/gguf/tokenizer.h"

#include <stdio.h>
#include <string.h>

#include "base/scope.h"
#include "base/text.h"
#include "checkpoint/gguf/pretokenizers.h"

#define TEMPLATE_KEY "tokenizer.chat_template"
enum { TOKEN_UNKNOWN = 2, TOKEN_CONTROL = 3, TOKEN_USER_DEFINED = 4 };
enum { ARRAY_HEAD_BYTES = 12, MAX_TEMPLATE_BYTES = 1 << 20, MAX_TEMPLATES = 64 };

typedef enum { ROLE_BOS, ROLE_EOS, ROLE_UNKNOWN, ROLE_PADDING, ROLE_COUNT } Role;
static const struct {
    const char *id_key, *name;
} roles[ROLE_COUNT] = {
    [ROLE_BOS] = {"tokenizer.ggml.bos_token_id", "bos_token"},
    [ROLE_EOS] = {"tokenizer.ggml.eos_token_id", "eos_token"},
    [ROLE_UNKNOWN] = {"tokenizer.ggml.unknown_token_id", "unk_token"},
    [ROLE_PADDING] = {"tokenizer.ggml.padding_token_id", "pad_token"},
};

typedef struct {
    Span span;
    uint64_t count;
} Items;

typedef struct {
    const GgufMetadata *metadata;
    const Pretokenizer *pretokenizer;
    Items tokens, types, merges;
    int64_t ids[ROLE_COUNT]; /* -1 for none */
    bool adds_bos, adds_eos;
    json_int_t context_length;
} Vocabulary;

/* A new reference to the string at the cursor. */
static json_t *read_string(Cursor *cursor, uint64_t limit)
{
    AUTO_ARENA Arena scratch = {0};
    const char *text = gguf_read_text(cursor, "a string of the tokenizer", limit, &scratch);
    if (text && !text_is_valid(text))
        gguf_mark_failed(cursor, ERROR_DAMAGED, "the tokenizer's string \"%.80s\" is not valid UTF-8", text);
    if (!text || cursor->failed)
        return NULL;
    json_t *string = json_string(text);
    return string ? string : as_null(fail_memory(cursor->err));
}

static json_t *token_of(const Vocabulary *vocabulary, Role role, Error *err)
{
    AUTO_CURSOR Cursor cursor = {.span = vocabulary->tokens.span, .err = err};
    for (int64_t id = 0; id < vocabulary->ids[role]; id++)
        cursor_skip(&cursor, cursor_u64(&cursor));
    return read_string(&cursor, LIMIT_NAME_BYTES);
}

/* Writes `before`, then the value, taking the reference. A NULL value counts as an allocation that failed. */
static bool print(FILE *out, const char *before, json_t *value, Error *err)
{
    AUTO_JSON json_t *owned = value;
    if (!owned)
        return fail_memory(err);
    AUTO_FREE char *text = json_write(owned, 0, err);
    return text && (fprintf(out, "%s%s", before, text) >= 0 || fail_memory(err)) &&
           ((uint64_t)ftell(out) <= LIMIT_JSON_BYTES ||
            fail_as(err, ERROR_LIMIT, "the tokenizer is past the limit of %" PRIu64 " bytes", LIMIT_JSON_BYTES));
}

static bool print_added_tokens(FILE *out, const Vocabulary *vocabulary, Error *err)
{
    AUTO_CURSOR Cursor tokens = {.span = vocabulary->tokens.span, .err = err};
    AUTO_CURSOR Cursor types = {.span = vocabulary->types.span, .err = err};
    const char *separator = "\n";
    for (uint64_t id = 0; id < vocabulary->tokens.count && !tokens.failed && !types.failed; id++) {
        const uint32_t type = cursor_u32(&types);
        if (type != TOKEN_UNKNOWN && type != TOKEN_CONTROL && type != TOKEN_USER_DEFINED) {
            cursor_skip(&tokens, cursor_u64(&tokens));
            continue;
        }
        json_t *token = read_string(&tokens, LIMIT_NAME_BYTES);
        if (!token || !print(out, separator,
                             json_pack("{sI so sb sb sb sb sb}", "id", (json_int_t)id, "content", token, "single_word",
                                       false, "lstrip", false, "rstrip", false, "normalized", false, "special",
                                       type != TOKEN_USER_DEFINED),
                             err))
            return false;
        separator = ",\n";
    }
    return !tokens.failed && !types.failed;
}

/* As an array's items, or as an object's keys with their numbers. */
static bool print_strings(FILE *out, Items items, bool is_numbered, Error *err)
{
    AUTO_CURSOR Cursor cursor = {.span = items.span, .err = err};
    for (uint64_t i = 0; i < items.count; i++) {
        json_t *string = read_string(&cursor, LIMIT_NAME_BYTES);
        if (!string || !print(out, i ? ",\n" : "\n", string, err) ||
            (is_numbered && !print(out, ":", json_integer((json_int_t)i), err)))
            return false;
    }
    return true;
}

static bool push_special(const Vocabulary *vocabulary, Role role, int type_id, json_t *pieces, json_t *specials,
                         Error *err)
{
    AUTO_JSON json_t *token = token_of(vocabulary, role, err);
    return token && json_push(pieces, json_pack("{s{sO si}}", "SpecialToken", "id", token, "type_id", type_id), err) &&
           json_put(specials, json_string_value(token),
                    json_pack("{sO s[I] s[O]}", "id", token, "ids", (json_int_t)vocabulary->ids[role], "tokens", token),
                    err);
}

/* Appends the first or the second text of a pair, between the tokens that the model expects around it. */
static bool push_text(const Vocabulary *vocabulary, int index, json_t *pieces, json_t *specials, Error *err)
{
    return (!vocabulary->adds_bos || push_special(vocabulary, ROLE_BOS, index, pieces, specials, err)) &&
           json_push(pieces, json_pack("{s{ss si}}", "Sequence", "id", index ? "B" : "A", "type_id", index), err) &&
           (!vocabulary->adds_eos || push_special(vocabulary, ROLE_EOS, index, pieces, specials, err));
}

static bool print_post_processor(FILE *out, const Vocabulary *vocabulary, Error *err)
{
    AUTO_JSON json_t *single = json_array();
    AUTO_JSON json_t *pair = json_array();
    AUTO_JSON json_t *specials = json_object();
    return push_text(vocabulary, 0, single, specials, err) && push_text(vocabulary, 0, pair, specials, err) &&
           push_text(vocabulary, 1, pair, specials, err) &&
           print(out, ",\n\"post_processor\":",
                 json_pack("{ss sO sO sO}", "type", "TemplateProcessing", "single", single, "pair", pair,
                           "special_tokens", specials),
                 err);
}

static bool print_text(FILE *out, const char *text, Error *err)
{
    return fputs(text, out) >= 0 || fail_memory(err);
}

static bool print_tokenizer(FILE *out, const Vocabulary *vocabulary, Error *err)
{
    const Pretokenizer *pretokenizer = vocabulary->pretokenizer;
    return print(out, "{\"version\":\"1.0\",\n\"normalizer\":",
                 pretokenizer->composes ? json_pack("{ss}", "type", "NFC") : json_null(), err) &&
           print(out, ",\n\"pre_tokenizer\":", pretokenizer_to_json(pretokenizer), err) &&
           print_post_processor(out, vocabulary, err) &&
           print(out, ",\n\"decoder\":", pretokenizer_to_json(pretokenizer_named("gpt-2")), err) &&
           print_text(out, ",\n\"added_tokens\":[", err) && print_added_tokens(out, vocabulary, err) &&
           print(out, "],\n\"model\":{\"type\":\"BPE\",\"ignore_merges\":", json_boolean(pretokenizer->ignores_merges),
                 err) &&
           print_text(out, ",\n\"vocab\":{", err) && print_strings(out, vocabulary->tokens, true, err) &&
           print_text(out, "},\n\"merges\":[", err) && print_strings(out, vocabulary->merges, false, err) &&
           print_text(out, "]}}\n", err);
}

/* Streamed, because a JSON tree of a large vocabulary takes ten times the memory of its text. */
static char *generate_tokenizer(const void *context, Error *err)
{
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    if (!out)
        return as_null(fail_memory(err));
    const bool is_printed = print_tokenizer(out, context, err);
    const bool is_closed = !fclose(out) && text;
    if (is_printed && (is_closed || fail_memory(err)))
        return text;
    free(text);
    return NULL;
}

/* One template is a string, and several are a list with names. */
static bool put_chat_templates(json_t *config, const GgufMetadata *metadata, Error *err)
{
    AUTO_JSON json_t *templates = json_array();
    const char *key;
    const json_t *shown;
    json_object_foreach (metadata->shown, key, shown) {
        const bool is_default = !strcmp(key, TEMPLATE_KEY);
        const GgufValue *value = names_get(&metadata->values, key);
        if ((!is_default && !text_starts_with(key, TEMPLATE_KEY ".")) || !value || value->type != GGUF_STRING)
            continue;
        if (json_array_size(templates) == MAX_TEMPLATES)
            return fail_as(err, ERROR_LIMIT, "the tokenizer is past the limit of %d chat templates", MAX_TEMPLATES);
        AUTO_CURSOR Cursor cursor = {.span = value->span, .err = err};
        AUTO_JSON json_t *text = read_string(&cursor, MAX_TEMPLATE_BYTES);
        const char *name = is_default ? "default" : key + strlen(TEMPLATE_KEY ".");
        if (!text || !json_push(templates, json_pack("{ss sO}", "name", name, "template", text), err))
            return false;
    }
    json_t *only = json_array_size(templates) == 1 ? json_object_get(json_array_get(templates, 0), "template") : NULL;
    return !json_array_size(templates) || json_put(config, "chat_template", json_incref(only ? only : templates), err);
}

static char *generate_config(const void *context, Error *err)
{
    const Vocabulary *vocabulary = context;
    AUTO_JSON json_t *config =
        json_pack("{ss s[ss] sI sb sb sb}", "tokenizer_class", "PreTrainedTokenizerFast", "model_input_names",
                  "input_ids", "attention_mask", "model_max_length", vocabulary->context_length, "add_bos_token",
                  vocabulary->adds_bos, "add_eos_token", vocabulary->adds_eos, "clean_up_tokenization_spaces", false);
    if (!config)
        return as_null(fail_memory(err));
    for (Role role = 0; role < ROLE_COUNT; role++) {
        json_t *token = vocabulary->ids[role] < 0 ? json_null() : token_of(vocabulary, role, err);
        if (!token || !json_put(config, roles[role].name, token, err))
            return NULL;
    }
    return put_chat_templates(config, vocabulary->metadata, err) ? json_write(config, 2, err) : NULL;
}

static bool find_items(const GgufMetadata *metadata, const char *key, GgufType type, Items *items, Error *err)
{
    const GgufValue *value = names_get(&metadata->values, key);
    if (!value || value->type != GGUF_ARRAY || value->item_type != type)
        return json_unexpected(metadata->shown, key, type == GGUF_STRING ? "an array of strings" : "an array of i32",
                               err);
    items->span =
        (Span){value->span.source, value->span.offset + ARRAY_HEAD_BYTES, value->span.bytes - ARRAY_HEAD_BYTES};
    items->count = value->count;
    return true;
}

static bool find_special_tokens(Vocabulary *vocabulary, Error *err)
{
    const json_t *keys = vocabulary->metadata->shown;
    for (Role role = 0; role < ROLE_COUNT; role++) {
        if (!json_get_int_or(keys, roles[role].id_key, 0, (int64_t)vocabulary->tokens.count - 1, -1,
                             &vocabulary->ids[role], err))
            return false;
    }
    return json_get_bool_or(keys, "tokenizer.ggml.add_bos_token", vocabulary->pretokenizer->adds_bos,
                            &vocabulary->adds_bos, err) &&
           json_get_bool_or(keys, "tokenizer.ggml.add_eos_token", false, &vocabulary->adds_eos, err) &&
           (!vocabulary->adds_bos || vocabulary->ids[ROLE_BOS] >= 0 ||
            json_unexpected(keys, roles[ROLE_BOS].id_key, "the token that starts each text", err)) &&
           (!vocabulary->adds_eos || vocabulary->ids[ROLE_EOS] >= 0 ||
            json_unexpected(keys, roles[ROLE_EOS].id_key, "the token that ends each text", err));
}

static bool describe_vocabulary(Vocabulary *vocabulary, Error *err)
{
    const GgufMetadata *metadata = vocabulary->metadata;
    if (!json_string_is(json_member(metadata->shown, "tokenizer.ggml.model"), "gpt2"))
        return json_unexpected(metadata->shown, "tokenizer.ggml.model", "\"gpt2\", which is byte-level BPE", err);
    const char *name = json_string_value(json_member(metadata->shown, "tokenizer.ggml.pre"));
    if (!name || !(vocabulary->pretokenizer = pretokenizer_named(name)))
        return json_unexpected(metadata->shown, "tokenizer.ggml.pre", "a pre-tokenizer that qfs knows", err);
    return find_items(metadata, "tokenizer.ggml.tokens", GGUF_STRING, &vocabulary->tokens, err) &&
           find_items(metadata, "tokenizer.ggml.token_type", GGUF_I32, &vocabulary->types, err) &&
           find_items(metadata, "tokenizer.ggml.merges", GGUF_STRING, &vocabulary->merges, err) &&
           (vocabulary->types.count == vocabulary->tokens.count ||
            json_unexpected(metadata->shown, "tokenizer.ggml.token_type", "one type for each token", err)) &&
           find_special_tokens(vocabulary, err);
}

bool gguf_add_tokenizer(Model *model, Checkpoint *checkpoint, const GgufMetadata *metadata, Error *err)
{
    Vocabulary *vocabulary = arena_new(checkpoint->arena, Vocabulary, err);
    if (!vocabulary)
        return false;
    vocabulary->metadata = metadata;
    vocabulary->context_length = json_integer_value(json_object_get(checkpoint->config, "max_position_embeddings"));
    Error reason;
    if (!describe_vocabulary(vocabulary, &reason))
        return error_is_lasting(&reason, err) &&
               model_warn(model, err, "no_tokenizer",
                          "the checkpoint has no tokenizer: %s; -o base=PATH supplies the original model's",
                          reason.text);
    return checkpoint_add_file(checkpoint, &(CheckpointFile){"tokenizer.json", NULL, generate_tokenizer, vocabulary},
                               err) &&
           checkpoint_add_file(checkpoint,
                               &(CheckpointFile){"tokenizer_config.json", NULL, generate_config, vocabulary}, err);
}
