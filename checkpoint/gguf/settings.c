#include "checkpoint/gguf/settings.h"

#include <stdio.h>
#include <string.h>

#include "checkpoint/gguf/evaluator.h"

/* Puts the value at a dotted path, and makes the objects on the way. It takes over the reference to the value. */
static bool put_at(json_t *object, const char *path, json_t *value, Error *err)
{
    const char *dot = strchr(path, '.');
    if (!dot)
        return json_put(object, path, value, err);
    char key[WORD_BYTES];
    snprintf(key, sizeof key, "%.*s", (int)(dot - path), path);
    if (!json_member(object, key) && !json_put(object, key, json_object(), err)) {
        json_decref(value);
        return false;
    }
    return put_at(json_object_get(object, key), dot + 1, value, err);
}

static bool apply_setting(Translation *translation, const char *path, const char *formula, json_t *object)
{
    Value value;
    if (!formula_evaluate(translation, formula, &value))
        return false;
    if (value.kind == VALUE_NONE || !*path)
        return true;
    return put_at(object, path, value_to_json(&value), translation->err);
}

static bool apply_to_layers(Translation *translation, const Setting *setting, json_t *object)
{
    const Position outside = translation->position;
    const char *mark = strchr(setting->name, '%');
    int64_t layers;
    if (!formula_integer(translation, "layers", 1, MAX_LAYERS, &layers))
        return false;
    for (int64_t layer = 0; layer < layers; layer++) {
        char path[WORD_BYTES];
        snprintf(path, sizeof path, "%.*s%" PRId64 "%s", (int)(mark - setting->name), setting->name, layer, mark + 1);
        if (!formula_enter_layer(translation, layer) || !apply_setting(translation, path, setting->formula, object))
            return false;
    }
    translation->position = outside;
    return true;
}

bool gguf_apply_settings(Translation *translation, const Setting *settings, json_t *object)
{
    for (const Setting *setting = settings; setting && setting->name; setting++) {
        const bool is_per_layer = strchr(setting->name, '%');
        const bool is_applied = is_per_layer ? apply_to_layers(translation, setting, object)
                                             : apply_setting(translation, setting->name, setting->formula, object);
        if (!is_applied)
            return false;
    }
    return true;
}

bool gguf_restore_lost(Translation *translation, const char *paths)
{
    for (char path[WORD_BYTES]; gguf_next_word(&paths, path);) {
        const json_t *value = gguf_base_setting(translation, path);
        if (value && !put_at(translation->config, path, json_deep_copy(value), translation->err))
            return false;
    }
    return true;
}
