#include "checkpoint/gguf/config.h"

#include <math.h>
#include <string.h>

#include "architectures/registry.h"
#include "base/text.h"
#include "checkpoint/gguf/evaluator.h"
#include "checkpoint/gguf/rope.h"
#include "checkpoint/gguf/settings.h"
#include "checkpoint/gguf/tokenizer/stops.h"
#include "checkpoint/gguf/tokenizer/vocabulary.h"

#define ALWAYS_LOST "hidden_act hidden_activation"

/* These settings change nothing at these values. NAN stands for any value. */
static const struct {
    const char *key;
    double value;
} neutral_settings[] = {
    {"attention.causal", 1},
    {"attention.sliding_window", 0},
    {"expert_count", 0},
    {"expert_used_count", 0},
    {"expert_group_count", 0},
    {"expert_group_count", 1},
    {"expert_group_used_count", 0},
    {"expert_group_used_count", 1},
    {"expert_shared_count", 0},
    {"expert_shared_feed_forward_length", 0},
    {"nextn_predict_layers", 0},
    {"pooling_type", NAN}, /* follows the last layer; a reranker's head is a tensor left over */
    {"rope.scaling.attn_factor", 1},
    {"rope.scaling.finetuned", NAN},
    {"rope.scaling.original_context_length", NAN},
    {"rope.scaling.yarn_beta_fast", 32},
    {"rope.scaling.yarn_beta_slow", 1},
    {"rope.scaling.yarn_ext_factor", 1},
    {"use_parallel_residual", NAN}, /* GPT-NeoX's, which early converters wrote for Qwen2 too */
};

static bool is_vision_file(const Translation *translation)
{
    return translation->file != translation->model;
}

/* Warns, and clears `is_related`, if the base states another value than the model's under one of the size's keys. */
static bool compare_size(Translation *translation, const json_t *base, const Setting *size, bool *is_related)
{
    const char *keys = size->name;
    char key[WORD_BYTES];
    while (gguf_next_word(&keys, key)) {
        const json_t *theirs = json_member(base, key);
        if (!json_is_integer(theirs))
            continue;
        int64_t ours;
        if (!formula_integer(translation, size->formula, 0, MAX_SETTING, &ours))
            return false;
        if (!ours || ours == json_integer_value(theirs))
            continue;
        *is_related = false;
        return model_warn(translation->model, translation->err, "unrelated_base",
                          "the base's config has %s %" JSON_INTEGER_FORMAT ", and this model %" PRId64
                          "; so the settings that GGUF loses are not taken from it",
                          key, json_integer_value(theirs), ours);
    }
    return true;
}

/* A base may be there for its tokenizer alone, and be another size of the family. Then its config is not used. */
static bool accept_base(Translation *translation, const json_t *base)
{
    static const Setting sizes[] = {
        {"hidden_size n_embd d_model", "hidden"},
        {"num_hidden_layers n_layer num_layers", "layers"},
        {"num_attention_heads n_head", "is_list(attention.head_count) ? 0 : whole(attention.head_count, 0)"}};
    bool is_related = base != NULL;
    if (!is_vision_file(translation)) {
        for (size_t i = 0; is_related && i < COUNT_OF(sizes); i++) {
            if (!compare_size(translation, base, &sizes[i], &is_related))
                return false;
        }
    }
    translation->base = is_related ? base : NULL;
    return json_put(translation->facts, "has_base", json_boolean(is_related), translation->err);
}

/* Sets the mapping for the file's architecture that has the highest precedence, or NULL. With `must_apply`, only the
 * mappings whose condition holds are considered. */
static bool find_mapping(Translation *translation, bool must_apply)
{
    translation->mapping = NULL;
    for (const Architecture *row = architectures; row != architectures + architecture_count; row++) {
        for (size_t i = 0; i < MAX_GGUF_MAPPINGS && row->gguf[i]; i++) {
            const GgufMapping *mapping = row->gguf[i];
            if (!gguf_matches_any(mapping->gguf_names, translation->gguf_name))
                continue;
            if (translation->mapping && mapping->precedence <= translation->mapping->precedence)
                continue;
            bool applies = true;
            if (must_apply && !formula_condition(translation, mapping->when, &applies))
                return false;
            if (applies) {
                translation->model_type = row->model_type;
                translation->mapping = mapping;
            }
        }
    }
    return true;
}

bool gguf_choose_mapping(Translation *translation, const json_t *base)
{
    Error *err = translation->err;
    const char *name = translation->gguf_name;
    const bool is_clip = !strcmp(name, "clip");
    if (is_vision_file(translation) && !is_clip)
        return fail(err, "its architecture is \"%.64s\"; expected \"clip\", as in a vision file", name);
    if (!is_vision_file(translation) && is_clip)
        return fail(err, "this is a vision or audio file; give it as mmproj= with its language model");
    if (!find_mapping(translation, false))
        return false;
    if (!translation->mapping)
        return fail(err, "qfs has no Hugging Face names for the architecture \"%.64s\"", name);
    if (!accept_base(translation, base) || !find_mapping(translation, true))
        return false;
    if (!translation->mapping) {
        const json_t *type = json_member(translation->settings, "projector_type");
        if (!type)
            type = json_member(translation->settings, "vision.projector_type");
        return fail(err, "qfs has no Hugging Face names for the projector \"%.64s\" with the architecture \"%.64s\"",
                    json_is_string(type) ? json_string_value(type) : "",
                    json_string_value(json_object_get(translation->facts, "language_name")));
    }
    /* A setting that only served to choose the mapping is not accounted for, so all start as untaken here. */
    if (json_object_update(translation->untaken, translation->settings))
        return fail_memory(err);
    return gguf_use_definitions(translation, translation->mapping);
}

/* An id that the metadata lacks is written as null, since each config class has defaults of its own. */
static json_t *token_id(const Translation *translation, Role role, int64_t size)
{
    const int64_t id = vocabulary_role_id(translation->file->dialect_context, role);
    return id >= 0 && id < size ? json_integer(id) : json_null();
}

static bool configure_vocabulary(Translation *translation)
{
    json_t *config = translation->config;
    Error *err = translation->err;
    int64_t size;
    if (!formula_integer(translation, "vocabulary", 1, MAX_SETTING, &size))
        return false;
    json_t *stops = gguf_stop_token_ids(translation->file->dialect_context, size, err);
    if (!stops || !json_put(config, "eos_token_id", stops, err))
        return false;
    if (!json_put(config, "bos_token_id", token_id(translation, ROLE_BOS, size), err))
        return false;
    if (!json_put(config, "pad_token_id", token_id(translation, ROLE_PADDING, size), err))
        return false;
    return json_put(config, "vocab_size", json_integer(size), err);
}

bool gguf_configure(Translation *translation)
{
    const GgufMapping *mapping = translation->mapping;
    json_t *config = translation->config;
    Error *err = translation->err;
    if (!json_put(config, "architectures", json_pack("[s]", mapping->class_name), err))
        return false;
    if (!json_put(config, "model_type", json_string(translation->model_type), err))
        return false;
    if (!is_vision_file(translation)) {
        if (!configure_vocabulary(translation) || !gguf_configure_rope(translation))
            return false;
    }
    for (size_t i = 0; i < MAX_SETTING_LISTS; i++) {
        if (!gguf_apply_settings(translation, mapping->settings[i], config))
            return false;
    }
    return gguf_restore_lost(translation, ALWAYS_LOST) && gguf_restore_lost(translation, mapping->lost);
}

static double number_or_nan(const json_t *value)
{
    if (json_is_boolean(value))
        return json_is_true(value) ? 1 : 0;
    return json_is_number(value) ? json_number_value(value) : NAN;
}

static bool is_neutral(const char *key, const json_t *value)
{
    const double number = number_or_nan(value);
    for (size_t i = 0; i < COUNT_OF(neutral_settings); i++) {
        const double neutral = neutral_settings[i].value;
        if (!strcmp(key, neutral_settings[i].key) && (isnan(neutral) || number == neutral))
            return true;
    }
    return false;
}

bool gguf_check_settings_taken(const Translation *translation)
{
    const char *key;
    const json_t *value;
    json_object_foreach (translation->untaken, key, value) {
        if (!is_neutral(key, value) && !gguf_matches_any(translation->mapping->ignored, key))
            return fail(translation->err, "the setting %s.%s has no counterpart in %s", translation->stored_name, key,
                        translation->mapping->class_name);
    }
    return true;
}
