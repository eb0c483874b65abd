/* config.json from GGUF metadata. */
#include "checkpoint/gguf/config.h"

#include <math.h>
#include <string.h>

#include "architectures/registry.h"
#include "base/text.h"

static const Setting common_settings[] = {
    {"block_count", "num_hidden_layers"},
    {"context_length", "max_position_embeddings"},
    {"embedding_length", "hidden_size"},
    {"feed_forward_length", "intermediate_size"},
    {"attention.head_count", "num_attention_heads"},
    {"attention.layer_norm_rms_epsilon", "rms_norm_eps", SETTING_REAL},
    {"rope.freq_base", "rope_theta", SETTING_REAL, 10000},
    {0},
};

/* Settings that change nothing at these values; NAN is any value. */
static const struct {
    const char *key;
    double value;
} neutral_settings[] = {
    {"attention.causal", 1},
    {"attention.sliding_window", 0},
    {"expert_count", 0},
    {"expert_used_count", 0},
    {"expert_group_count", 0},
    {"expert_group_used_count", 0},
    {"expert_shared_count", 0},
    {"expert_shared_feed_forward_length", 0},
    {"pooling_type", NAN}, /* follows the last layer; a reranker's head is a tensor left over */
    {"rope.scaling.attn_factor", 1},
    {"rope.scaling.finetuned", NAN},
    {"rope.scaling.original_context_length", NAN},
    {"rope.scaling.yarn_beta_fast", 32},
    {"rope.scaling.yarn_beta_slow", 1},
    {"rope.scaling.yarn_ext_factor", 1},
    {"use_parallel_residual", NAN}, /* GPT-NeoX's, which early converters wrote for Qwen2 too */
};

static bool put_count(Translation *translation, const char *name, int64_t count)
{
    return json_put(translation->config, name, json_integer(count), translation->err);
}

static bool apply_setting(Translation *translation, const Setting *setting)
{
    const json_t *value = json_member(translation->settings, setting->gguf_key);
    const bool may_be_null = setting->kind == SETTING_COUNT_OR_NULL || setting->kind == SETTING_REAL_OR_NULL;
    if (may_be_null && (!value || (json_is_number(value) && json_number_value(value) == 0))) {
        json_object_del(translation->settings, setting->gguf_key);
        return json_put(translation->config, setting->name, json_null(), translation->err);
    }
    if (setting->kind == SETTING_REAL || setting->kind == SETTING_REAL_OR_NULL) {
        double real;
        return gguf_take_real(translation, setting->gguf_key, setting->fallback, &real) &&
               json_put(translation->config, setting->name, json_real(real), translation->err);
    }
    int64_t count, fallback = (int64_t)setting->fallback;
    if (setting->kind == SETTING_EXPERT_WIDTH)
        fallback =
            gguf_configured(translation, "intermediate_size") / gguf_configured(translation, "num_experts_per_tok");
    return gguf_take_count(translation, setting->gguf_key, fallback, &count) &&
           put_count(translation, setting->name, count);
}

static bool apply_settings(Translation *translation, const Setting *settings)
{
    for (const Setting *setting = settings; setting->name; setting++) {
        if (!apply_setting(translation, setting))
            return false;
    }
    return true;
}

static bool configure_heads(Translation *translation)
{
    const int64_t heads = gguf_configured(translation, "num_attention_heads");
    const int64_t even_share = gguf_configured(translation, "hidden_size") / heads;
    int64_t key_heads, width, value_width;
    if (!gguf_take_count(translation, "attention.head_count_kv", heads, &key_heads) ||
        !gguf_take_count(translation, "attention.key_length", even_share, &width) ||
        !gguf_take_count(translation, "attention.value_length", even_share, &value_width))
        return false;
    if (width != value_width || width > MAX_HEAD_WIDTH || heads % key_heads)
        return fail(translation->err,
                    "%" PRId64 " query heads share %" PRId64 " heads with keys of %" PRId64 " and values of %" PRId64
                    "; expected equal shares, and one width of at most %d",
                    heads, key_heads, width, value_width, MAX_HEAD_WIDTH);
    const int wide_layers = translation->mapping->layers_of_wide_gemma;
    const bool is_wide = gguf_configured(translation, "num_hidden_layers") == wide_layers;
    return put_count(translation, "num_key_value_heads", key_heads) && put_count(translation, "head_dim", width) &&
           (!wide_layers || put_count(translation, "query_pre_attn_scalar", is_wide ? even_share : width));
}

/* Null where the metadata has none, since each config class has defaults of its own. */
static json_t *token_id(const Translation *translation, const char *key)
{
    json_t *id = json_member(translation->model->metadata, key);
    const bool is_valid = json_is_integer(id) && json_integer_value(id) >= 0 &&
                          json_integer_value(id) < gguf_configured(translation, "vocab_size");
    return is_valid ? id : json_null();
}

/* Generation also stops at the end of a turn or of a message. */
static json_t *stop_token_ids(const Translation *translation)
{
    static const char *const keys[] = {"tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id",
                                       "tokenizer.ggml.eom_token_id"};
    AUTO_JSON json_t *ids = json_array();
    json_t *latest = json_null();
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        json_t *id = token_id(translation, keys[i]);
        if (json_is_null(id) || json_equal(id, latest))
            continue;
        if (json_array_append(ids, id))
            return NULL;
        latest = id;
    }
    return json_incref(json_array_size(ids) > 1 ? ids : latest);
}

static bool configure_vocabulary(Translation *translation)
{
    json_t *config = translation->config;
    Error *err = translation->err;
    const Tensor *embedding = names_get(&translation->model->by_name, "token_embd.weight");
    if (!embedding)
        return fail(err, "tensor token_embd.weight is missing");
    int64_t size;
    return gguf_take_count(translation, "vocab_size", (int64_t)embedding->shape.dims[0], &size) &&
           put_count(translation, "vocab_size", size) &&
           json_put(config, "bos_token_id", json_incref(token_id(translation, "tokenizer.ggml.bos_token_id")), err) &&
           json_put(config, "eos_token_id", stop_token_ids(translation), err) &&
           json_put(config, "pad_token_id", json_incref(token_id(translation, "tokenizer.ggml.padding_token_id")), err);
}

static bool applies_better(const Translation *translation, const GgufMapping *mapping, const char *name)
{
    return !strcmp(mapping->gguf_name, name) &&
           (!mapping->needs_key || json_integer_value(json_member(translation->settings, mapping->needs_key)) > 0) &&
           (!translation->mapping || mapping->precedence > translation->mapping->precedence);
}

static bool choose_architecture(Translation *translation)
{
    json_t *metadata = translation->model->metadata, *value;
    const char *name = json_get_string(metadata, "general.architecture", translation->err), *key;
    if (!name)
        return false;
    const size_t length = strlen(name);
    json_object_foreach (metadata, key, value) {
        if (!strncmp(key, name, length) && key[length] == '.' &&
            !json_put(translation->settings, key + length + 1, json_incref(value), translation->err))
            return false;
    }
    for (const Architecture *row = architectures; row != architectures + architecture_count; row++) {
        for (size_t i = 0; i < MAX_GGUF_MAPPINGS && row->gguf[i]; i++) {
            if (applies_better(translation, row->gguf[i], name)) {
                translation->model_type = row->model_type;
                translation->mapping = row->gguf[i];
            }
        }
    }
    return translation->mapping ||
           fail(translation->err, "qfs has no Hugging Face names for the architecture \"%.64s\"", name);
}

bool gguf_start_config(Translation *translation)
{
    if (!choose_architecture(translation))
        return false;
    const GgufMapping *row = translation->mapping;
    Error *err = translation->err;
    json_t *config = json_parse(row->constants, strlen(row->constants), JSON_UNIQUE_KEYS, err);
    return config && (translation->config = json_keep(translation->checkpoint->arena, config, err)) &&
           json_put(config, "architectures", json_pack("[s]", row->class_name), err) &&
           json_put(config, "model_type", json_string(translation->model_type), err) &&
           apply_settings(translation, common_settings) && apply_settings(translation, row->settings) &&
           configure_heads(translation) && configure_vocabulary(translation);
}

static bool is_neutral(const char *key, const json_t *value)
{
    /* An image encoder's settings, in a file that has none of its tensors. */
    if (text_starts_with(key, "vision.") || text_starts_with(key, "mm."))
        return true;
    const double number = json_is_boolean(value)  ? json_is_true(value)
                          : json_is_number(value) ? json_number_value(value)
                                                  : NAN;
    for (size_t i = 0; i < COUNT_OF(neutral_settings); i++) {
        if (!strcmp(key, neutral_settings[i].key))
            return isnan(neutral_settings[i].value) || number == neutral_settings[i].value;
    }
    return false;
}

bool gguf_check_settings_taken(const Translation *translation)
{
    const char *key;
    const json_t *value;
    json_object_foreach (translation->settings, key, value) {
        if (!is_neutral(key, value))
            return fail(translation->err, "the setting %s.%s has no counterpart in %s", translation->mapping->gguf_name,
                        key, translation->mapping->class_name);
    }
    return true;
}
