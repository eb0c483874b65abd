#include "checkpoint/gguf/translation.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"

/* The manifest shows only the length of a long list. One that may have a number for each layer is read in full. */
static json_t *whole_value(const Translation *translation, const char *key, json_t *shown)
{
    const GgufMetadata *metadata = translation->file->dialect_context;
    const GgufValue *value = names_get(&metadata->values, key);
    if (!json_is_object(shown) || !value || value->type != GGUF_ARRAY)
        return shown;
    if (value->item_type == GGUF_STRING || value->item_type == GGUF_ARRAY || value->count > MAX_LAYERS)
        return shown;
    return gguf_read_numbers(value, translation->scratch, translation->err);
}

static bool create_objects(Translation *translation)
{
    Error *err = translation->err;
    translation->settings = json_keep(translation->scratch, json_object(), err);
    if (!translation->settings)
        return false;
    translation->untaken = json_keep(translation->scratch, json_object(), err);
    if (!translation->untaken)
        return false;
    translation->config = json_keep(translation->checkpoint->arena, json_object(), err);
    if (!translation->config)
        return false;
    translation->facts = json_keep(translation->scratch, json_pack("{ss}", "gguf_name", translation->gguf_name), err);
    return translation->facts != NULL;
}

bool gguf_start_translation(Translation *translation)
{
    Error *err = translation->err;
    json_t *metadata = translation->file->metadata;
    const char *name = json_get_string(metadata, "general.architecture", err);
    translation->gguf_name = name;
    if (!name || !create_objects(translation))
        return false;
    translation->stored_name = name;
    translation->position = (Position){.stored_prefix = "", .layer = -1, .suffix = ""};
    list_each (const Tensor, tensor, &translation->file->tensors) {
        if (!names_put(&translation->tensors, translation->scratch, tensor->name, tensor, err))
            return false;
    }
    const size_t length = strlen(name);
    const char *key;
    json_t *shown;
    json_object_foreach (metadata, key, shown) {
        if (strncmp(key, name, length) || key[length] != '.')
            continue;
        json_t *value = whole_value(translation, key, shown);
        if (!value || !json_put(translation->settings, key + length + 1, json_incref(value), err))
            return false;
    }
    return gguf_use_definitions(translation, NULL);
}

static bool define(Translation *translation, const Setting *definitions)
{
    for (const Setting *each = definitions; each && each->name; each++) {
        if (!names_put(&translation->definitions, translation->scratch, each->name, each, translation->err))
            return false;
    }
    return true;
}

bool gguf_use_definitions(Translation *translation, const GgufMapping *mapping)
{
    memset(translation->layer_prefixes, 0, sizeof translation->layer_prefixes);
    if (!define(translation, gguf_definitions))
        return false;
    for (size_t i = 0; mapping && i < MAX_SETTING_LISTS; i++) {
        if (!define(translation, mapping->definitions[i]))
            return false;
    }
    return true;
}

json_t *gguf_take_setting(Translation *translation, const char *key)
{
    const json_t *object = text_starts_with(key, "tokenizer.") ? translation->file->metadata : translation->settings;
    json_t *value = json_member(object, key);
    json_object_del(translation->untaken, key);
    if (value && translation->settings_read)
        json_object_set(translation->settings_read, key, value); /* a failure only shortens a message */
    return value;
}

bool gguf_take_real(Translation *translation, const char *key, double fallback, double *out)
{
    const json_t *value = gguf_take_setting(translation, key);
    *out = value ? json_number_value(value) : fallback;
    return *out > 0 || json_unexpected(translation->settings, key, "a positive number", translation->err);
}

json_t *gguf_base_setting(const Translation *translation, const char *path)
{
    const json_t *object = translation->base;
    for (const char *dot = strchr(path, '.'); dot; dot = strchr(path, '.')) {
        object = json_object_getn(object, path, dot - path);
        path = dot + 1;
    }
    return json_object_get(object, path);
}

json_t *gguf_base_rope(const Translation *translation, const char *key)
{
    const json_t *base = translation->base;
    const json_t *parameters = json_member(base, "rope_parameters");
    const json_t *const places[] = {json_member(parameters, "full_attention"), parameters,
                                    json_member(base, "rope_scaling"), base};
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        json_t *value = json_member(places[i], key);
        if (value)
            return value;
    }
    return NULL;
}

bool gguf_next_word(const char **words, char word[WORD_BYTES])
{
    if (!*words || !**words)
        return false;
    const size_t length = strcspn(*words, " ");
    snprintf(word, WORD_BYTES, "%.*s", (int)length, *words);
    *words += length + strspn(*words + length, " ");
    return true;
}

bool gguf_matches_any(const char *patterns, const char *text)
{
    for (char pattern[WORD_BYTES]; gguf_next_word(&patterns, pattern);) {
        if (!fnmatch(pattern, text, 0))
            return true;
    }
    return false;
}
