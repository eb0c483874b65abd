#include "checkpoint/gguf/tokenizer/vocabulary.h"

#include <string.h>

#include "base/arith.h"
#include "base/text.h"

#define KEY(name) "tokenizer.ggml." name
enum { ARRAY_HEAD_BYTES = 12, SHORT_TEXT_BYTES = 64, MAX_TOKENS = 1 << 24, MAX_CHARACTER_MAP_BYTES = 1 << 24 };

/* Each kind has its name in the header, and what llama.cpp assumes for absent keys. The ids are in Role's order. */
static const struct {
    const char *name;
    int64_t ids[ROLE_COUNT];
    bool adds_bos, adds_eos, adds_space;
} kinds[] = {
    [VOCABULARY_BYTE_LEVEL] = {"gpt2", {-1, -1, -1, -1, -1, -1}},
    [VOCABULARY_SENTENCEPIECE] = {"llama", {1, 2, 0, -1, -1, -1}, .adds_bos = true, .adds_space = true},
    [VOCABULARY_GEMMA4] = {"gemma4", {-1, -1, -1, -1, -1, -1}, .adds_bos = true},
    [VOCABULARY_UNIGRAM] = {"t5", {-1, 1, 2, 0, -1, -1}, .adds_eos = true},
    [VOCABULARY_WORDPIECE] = {"bert", {101, 102, 100, 0, 102, 103}, .adds_bos = true, .adds_eos = true},
    [VOCABULARY_UNKNOWN] = {NULL, {-1, -1, -1, -1, -1, -1}},
};

/* A role's second key is the one that WordPiece may have instead. "seperator" is llama.cpp's spelling. */
static const char *const role_keys[ROLE_COUNT][2] = {
    [ROLE_BOS] = {KEY("bos_token_id"), KEY("cls_token_id")},
    [ROLE_EOS] = {KEY("eos_token_id"), KEY("seperator_token_id")},
    [ROLE_UNKNOWN] = {KEY("unknown_token_id")},
    [ROLE_PADDING] = {KEY("padding_token_id")},
    [ROLE_SEPARATOR] = {KEY("seperator_token_id"), KEY("eos_token_id")},
    [ROLE_MASK] = {KEY("mask_token_id")},
};

static VocabularyKind kind_of(const GgufMetadata *metadata)
{
    /* Ollama labels Gemma 4's vocabulary "llama", but its scores are only the ids. */
    if (json_string_is(json_member(metadata->shown, KEY("pre")), "gemma4") &&
        json_member(metadata->shown, KEY("merges")))
        return VOCABULARY_GEMMA4;
    VocabularyKind kind = 0;
    while (kind < VOCABULARY_UNKNOWN && !json_string_is(json_member(metadata->shown, KEY("model")), kinds[kind].name))
        kind++;
    return kind;
}

static const char *role_key(const GgufMetadata *metadata, Role role)
{
    const char *usual = role_keys[role][0];
    const char *other = role_keys[role][1];
    if (kind_of(metadata) != VOCABULARY_WORDPIECE || !other || !json_member(metadata->shown, other))
        return usual;
    if (role == ROLE_SEPARATOR && json_member(metadata->shown, usual))
        return usual;
    return other;
}

int64_t vocabulary_role_id(const GgufMetadata *metadata, Role role)
{
    const json_t *id = json_member(metadata->shown, role_key(metadata, role));
    if (!id)
        return kinds[kind_of(metadata)].ids[role];
    return json_is_integer(id) ? json_integer_value(id) : -1;
}

/* Finds the array under a key. `types` has a bit for each type of item that will do. */
static bool find_items(const GgufMetadata *metadata, const char *key, unsigned types, Items *items)
{
    const GgufValue *value = names_get(&metadata->values, key);
    if (!value || value->type != GGUF_ARRAY || !(types >> value->item_type & 1))
        return false;
    const Span span = {
        .source = value->span.source,
        .offset = value->span.offset + ARRAY_HEAD_BYTES,
        .bytes = value->span.bytes - ARRAY_HEAD_BYTES,
    };
    *items = (Items){.span = span, .count = value->count, .type = value->item_type};
    return true;
}

bool vocabulary_find(const GgufMetadata *metadata, const char *const *texts, size_t count, int64_t *ids, Error *err)
{
    bool is_first_byte[256] = {0};
    for (size_t i = 0; i < count; i++) {
        is_first_byte[(uint8_t)texts[i][0]] = true;
        ids[i] = -1;
    }
    Items tokens = {0};
    find_items(metadata, KEY("tokens"), 1 << GGUF_STRING, &tokens);
    AUTO_CURSOR Cursor cursor = {.span = tokens.span, .err = err};
    for (uint64_t id = 0; id < tokens.count && !cursor.failed; id++) {
        char text[SHORT_TEXT_BYTES];
        const uint64_t length = cursor_u64(&cursor);
        if (!length || length > sizeof text) {
            cursor_skip(&cursor, length);
            continue;
        }
        if (!cursor_read(&cursor, text, length) || !is_first_byte[(uint8_t)text[0]])
            continue;
        for (size_t i = 0; i < count; i++) {
            if (strlen(texts[i]) == length && !memcmp(texts[i], text, length))
                ids[i] = (int64_t)id;
        }
    }
    return !cursor.failed;
}

static bool find_lists(Vocabulary *vocabulary, Error *err)
{
    const GgufMetadata *metadata = vocabulary->metadata;
    const json_t *keys = metadata->shown;
    const VocabularyKind kind = vocabulary->kind;
    if (!find_items(metadata, KEY("tokens"), 1 << GGUF_STRING, &vocabulary->tokens) ||
        vocabulary->tokens.count > MAX_TOKENS)
        return json_unexpected(keys, KEY("tokens"), "an array of up to 16777216 strings", err);
    if (!find_items(metadata, KEY("token_type"), 1 << GGUF_I32, &vocabulary->types) ||
        vocabulary->types.count != vocabulary->tokens.count)
        return json_unexpected(keys, KEY("token_type"), "an i32 for each token", err);
    const bool needs_merges = kind == VOCABULARY_BYTE_LEVEL || kind == VOCABULARY_GEMMA4;
    if (needs_merges && !find_items(metadata, KEY("merges"), 1 << GGUF_STRING, &vocabulary->merges))
        return json_unexpected(keys, KEY("merges"), "an array of strings", err);
    if (kind == VOCABULARY_SENTENCEPIECE || kind == VOCABULARY_UNIGRAM) {
        if (!find_items(metadata, KEY("scores"), 1 << GGUF_F32 | 1 << GGUF_I32, &vocabulary->scores) ||
            vocabulary->scores.count != vocabulary->tokens.count)
            return json_unexpected(keys, KEY("scores"), "an f32 for each token", err);
    }
    if (kind != VOCABULARY_UNIGRAM || !json_member(keys, KEY("precompiled_charsmap")))
        return true;
    if (!find_items(metadata, KEY("precompiled_charsmap"), 1 << GGUF_U8 | 1 << GGUF_I8, &vocabulary->character_map) ||
        vocabulary->character_map.count > MAX_CHARACTER_MAP_BYTES)
        return json_unexpected(keys, KEY("precompiled_charsmap"), "an array of up to 16777216 bytes", err);
    return true;
}

static bool find_roles(Vocabulary *vocabulary, Error *err)
{
    const GgufMetadata *metadata = vocabulary->metadata;
    const int64_t count = (int64_t)vocabulary->tokens.count;
    const bool is_needed[ROLE_COUNT] = {
        [ROLE_BOS] = vocabulary->adds_bos,
        [ROLE_EOS] = vocabulary->adds_eos,
        [ROLE_UNKNOWN] = vocabulary->kind == VOCABULARY_UNIGRAM || vocabulary->kind == VOCABULARY_WORDPIECE,
    };
    for (Role role = 0; role < ROLE_COUNT; role++) {
        const int64_t id = vocabulary_role_id(metadata, role);
        vocabulary->ids[role] = id >= 0 && id < count ? id : -1;
        if (vocabulary->ids[role] < 0 && is_needed[role])
            return json_unexpected(metadata->shown, role_key(metadata, role), "the id of a token", err);
    }
    return true;
}

/* Ollama's converter and llama.cpp's early one leave add_space_prefix out, and no Gemma adds a space. */
static bool adds_space_by_default(const Vocabulary *vocabulary)
{
    const char *architecture = json_string_value(json_member(vocabulary->metadata->shown, "general.architecture"));
    return kinds[vocabulary->kind].adds_space && !(architecture && text_starts_with(architecture, "gemma"));
}

/* Ollama's converter, which alone writes add_padding_token and add_unknown_token, makes add_bos_token false where
 * tokenizer_config.json is silent. Llama 3 and Gemma add their BOS all the same, in tokenizer.json. */
static bool restore_ollamas_bos(Vocabulary *vocabulary, Error *err)
{
    static const char *const texts[] = {"<|begin_of_text|>", "<bos>"};
    const json_t *keys = vocabulary->metadata->shown;
    const bool is_ollamas = json_member(keys, KEY("add_padding_token")) || json_member(keys, KEY("add_unknown_token"));
    if (!is_ollamas || vocabulary->adds_bos || vocabulary->ids[ROLE_BOS] < 0)
        return true;
    int64_t ids[COUNT_OF(texts)];
    if (!vocabulary_find(vocabulary->metadata, texts, COUNT_OF(texts), ids, err))
        return false;
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        vocabulary->adds_bos |= ids[i] == vocabulary->ids[ROLE_BOS];
    return true;
}

static bool find_flags(Vocabulary *vocabulary, Error *err)
{
    const json_t *keys = vocabulary->metadata->shown;
    const Pretokenizer *pretokenizer = vocabulary->pretokenizer;
    const VocabularyKind kind = vocabulary->kind;
    vocabulary->adds_bos = pretokenizer ? pretokenizer->adds_bos : kinds[kind].adds_bos;
    vocabulary->adds_eos = pretokenizer ? pretokenizer->adds_eos : kinds[kind].adds_eos;
    /* llama.cpp puts CLS and SEP around a text whatever the keys say. */
    if (kind != VOCABULARY_WORDPIECE) {
        if (!json_get_bool_or(keys, KEY("add_bos_token"), vocabulary->adds_bos, &vocabulary->adds_bos, err))
            return false;
        if (!json_get_bool_or(keys, KEY("add_eos_token"), vocabulary->adds_eos, &vocabulary->adds_eos, err))
            return false;
    }
    const bool composes = pretokenizer && pretokenizer->composes;
    if (!json_get_bool_or(keys, KEY("normalizer.nfc"), composes, &vocabulary->composes, err))
        return false;
    const bool adds_space = adds_space_by_default(vocabulary);
    if (!json_get_bool_or(keys, KEY("add_space_prefix"), adds_space, &vocabulary->adds_space, err))
        return false;
    return json_get_bool_or(keys, KEY("remove_extra_whitespaces"), false, &vocabulary->drops_extra_spaces, err);
}

bool vocabulary_describe(const GgufMetadata *metadata, const char *default_pretokenizer, Vocabulary *vocabulary,
                         Error *err)
{
    *vocabulary = (Vocabulary){.metadata = metadata, .kind = kind_of(metadata)};
    if (vocabulary->kind == VOCABULARY_UNKNOWN)
        return json_unexpected(metadata->shown, KEY("model"), "gpt2, llama, gemma4, t5 or bert", err);
    const char *name = json_string_value(json_member(metadata->shown, KEY("pre")));
    /* Ollama's converter writes "default" for a pattern that it does not know. */
    if (name && !strcmp(name, "default"))
        name = default_pretokenizer;
    if (vocabulary->kind == VOCABULARY_BYTE_LEVEL) {
        vocabulary->pretokenizer = name ? pretokenizer_named(name) : NULL;
        if (!vocabulary->pretokenizer)
            return json_unexpected(metadata->shown, KEY("pre"), "a pre-tokenizer that qfs knows", err);
    }
    if (!find_lists(vocabulary, err) || !find_flags(vocabulary, err))
        return false;
    return find_roles(vocabulary, err) && restore_ollamas_bos(vocabulary, err);
}

bool vocabulary_is_roberta(const Vocabulary *vocabulary)
{
    return vocabulary->kind != VOCABULARY_WORDPIECE && vocabulary->adds_bos && vocabulary->adds_eos &&
           vocabulary->ids[ROLE_SEPARATOR] >= 0;
}

float vocabulary_next_score(const Vocabulary *vocabulary, Cursor *cursor)
{
    union {
        int32_t integer;
        float real;
    } score = {.integer = (int32_t)cursor_u32(cursor)};
    return vocabulary->scores.type == GGUF_F32 ? score.real : (float)score.integer;
}
