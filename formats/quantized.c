#include "formats/quantized.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "checkpoint/checkpoint.h"
#include "formats/leftovers.h"

/* Each list ends with NULL. */
static const char *const activation_parts[] = {
    ".input_scale",  ".input_zero_point",  ".input_global_scale",  ".activation_scale",
    ".output_scale", ".output_zero_point", ".output_global_scale", NULL,
};
static const char *const kv_cache_parts[] = {
    ".q_scale",      ".k_scale",      ".v_scale",      ".kv_scale", ".prob_scale",
    ".q_zero_point", ".k_zero_point", ".v_zero_point", NULL,
};
static const char *const embedding_names[] = {
    "embed_tokens", "embed_positions", "embed_in", "embedding", "embeddings", "wte", "wpe", "shared", NULL,
};
/* GPT-2's names for its Conv1D layers, and the model types known to use them for linear layers instead. */
static const char *const conv1d_names[] = {"c_attn", "q_attn", "c_proj", "c_fc", "c_fc2", NULL};
static const char *const linear_model_types[] = {"exaone", "gpt_bigcode", "gpt_neo", "qwen", "starcoder2", NULL};

/* Their dense models hold all experts in one parameter, and transformers does not join separate ones on loading. */
static const char *const fused_expert_model_types[] = {
    "gpt_oss", "llama4", "llama4_text", "qwen3_vl_moe", "qwen3_vl_moe_text", NULL,
};

static bool ends_with_any(const char *text, const char *const *endings)
{
    while (*endings && !text_ends_with(text, *endings))
        endings++;
    return *endings;
}

static bool is_any(const char *text, const char *const *words)
{
    while (text && *words && strcasecmp(text, *words))
        words++;
    return text && *words;
}

static bool find_settings(Location *location, Quantized *out, Error *err)
{
    json_t *config;
    if (!location_config(location, &config, err))
        return false;
    const json_t *const places[] = {
        json_member(config, "quantization_config"),
        json_member(json_member(config, "text_config"), "quantization_config"),
        json_member(config, "compression_config"),
    };
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        if (json_object_size(places[i])) {
            out->settings = places[i];
            out->file = "config.json";
            return true;
        }
    }
    static const char *const files[] = {"quantize_config.json", "quant_config.json"};
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        if (folder_has(location->folder, files[i])) {
            out->file = files[i];
            return (out->settings = folder_json(location->folder, files[i], location->arena, err));
        }
    }
    return true;
}

/* The oldest files of three libraries have no "quant_method". */
static const char *method_of(const Quantized *declared)
{
    const json_t *settings = declared->settings, *method = json_member(settings, "quant_method");
    if (method)
        return json_string_value(method);
    if (json_is_true(json_member(settings, "load_in_4bit")) || json_is_true(json_member(settings, "load_in_8bit")))
        return "bitsandbytes";
    if (!strcmp(declared->file, "quantize_config.json"))
        return "gptq";
    return json_member(settings, "w_bit") ? "awq" : NULL;
}

Probe quantized_probe(Location *location, const char *method, bool (*recognize)(const Array *array), Error *err)
{
    Quantized declared = {0};
    Store *store;
    if (!location_store(location, &store, err) || (store && !find_settings(location, &declared, err)))
        return PROBE_FAILED;
    if (declared.settings)
        return is_any(method_of(&declared), (const char *const[]){method, NULL}) ? PROBE_YES : PROBE_NO;
    if (store && recognize) {
        list_each (const Array, array, &store->arrays) {
            if (recognize(array))
                return PROBE_YES;
        }
    }
    return PROBE_NO;
}

bool quantized_check_rotation(Model *model, const json_t *settings, Error *err)
{
    /* Those of compressed-tensors, GPTQModel and, twice, AutoRound. */
    static const char *const keys[] = {"transform_config", "rotation", "rotation_config", "hadamard_config"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const json_t *value = json_member(settings, keys[i]);
        if (json_object_size(value) || json_string_length(value))
            return model_warn_and_withhold(
                model, err, "transformed_weights",
                "the config has a %s: the weights were rotated before they were quantized, and are shown still rotated",
                keys[i]);
    }
    return true;
}

bool quantized_begin(Quantized *quantized, Model *model, Location *location, Error *err)
{
    *quantized = (Quantized){.model = model, .err = err};
    return find_settings(location, quantized, err) && location_store(location, &quantized->store, err) &&
           quantized_check_rotation(model, quantized->settings, err);
}

bool quantized_blame_settings(const Quantized *quantized)
{
    return fail_in_file(quantized->err, "%s/%s: %s", quantized->model->folder->path, quantized->file,
                        quantized->model->format);
}

bool quantized_expect_word(const json_t *settings, const char *key, const char *const *words, Error *err)
{
    const json_t *value = json_member(settings, key);
    if (!value || is_any(json_string_value(value), words))
        return true;
    char expected[256] = "";
    for (size_t i = 0, used = 0; words[i] && used < sizeof expected; i++)
        used += (size_t)snprintf(expected + used, sizeof expected - used, "%s%s", i ? " or " : "", words[i]);
    return json_unsupported(settings, key, expected, err);
}

bool quantized_each(const Quantized *quantized, const char *suffix, AddWeight *add, void *context)
{
    list_each (Array, array, &quantized->store->arrays) {
        if (array->is_taken || !text_ends_with(array->name, suffix))
            continue;
        array->is_taken = true;
        const char *stem = text_without_suffix(&quantized->model->arena, array->name, suffix, quantized->err);
        if (!stem || !add(quantized, stem, array, context))
            return false;
        for (const char *const *part = activation_parts; *part; part++)
            store_take_optional(quantized->store, stem, *part);
    }
    return true;
}

bool quantized_expect_rank(const Array *array, TypeSet types, unsigned rank, Error *err)
{
    return array_expect(array, types, NULL, err) &&
           ((array->shape.rank == rank && array->span.bytes) ||
            array_fail(array, err, "its shape is %s; expected rank %u, with no empty axis",
                       shape_text(&array->shape).text, rank));
}

Array quantized_scales(const Array *scales)
{
    Array copy = *scales;
    copy.type = copy.type == TYPE_U8 ? TYPE_E8M0 : copy.type;
    return copy;
}

bool quantized_require_linear(const Quantized *quantized, const char *module)
{
    const char *dot = strrchr(module, '.'), *leaf = dot ? dot + 1 : module;
    const char *model_type = json_string_value(json_member(quantized->model->config, "model_type"));
    const bool is_conv1d = is_any(leaf, conv1d_names) && !is_any(model_type, linear_model_types);
    if (!is_conv1d && !ends_with_any(leaf, embedding_names))
        return true;
    return model_withhold_checkpoint(
        quantized->model, quantized->err,
        "%s looks like %s, which was quantized as a linear layer: its weight may be the transpose of the original's",
        module, is_conv1d ? "a Conv1D layer" : "an embedding");
}

static bool add_all_but_runtime_scales(Model *model, Checkpoint *checkpoint, Error *err)
{
    list_each (const Tensor, tensor, &model->tensors) {
        if (!ends_with_any(tensor->name, kv_cache_parts) && !ends_with_any(tensor->name, activation_parts) &&
            !checkpoint_add(checkpoint, tensor->name, tensor, err))
            return false;
    }
    return true;
}

void quantized_omit_runtime_scales(const Quantized *quantized)
{
    quantized->model->translate = add_all_but_runtime_scales;
}

/* Quantizers that know only linear layers split fused experts into numbered modules. */
static bool check_fused_experts(Model *model, Error *err)
{
    const char *model_type = json_string_value(json_member(model->config, "model_type"));
    if (!is_any(model_type, fused_expert_model_types))
        return true;
    list_each (const Tensor, tensor, &model->tensors) {
        const char *experts = strstr(tensor->name, ".experts.");
        if (experts && strpbrk(experts, "0123456789"))
            return model_withhold_checkpoint(model, err,
                                             "tensor %s belongs to one expert, but model type \"%s\" holds them fused",
                                             tensor->name, model_type);
    }
    return true;
}

bool quantized_finish(const Quantized *quantized, TypeSet float_codes)
{
    if (!leftovers_refuse(quantized->store, quantized->err))
        return false;
    list_each (const Array, array, &quantized->store->arrays) {
        /* Masks and index tables are integer matrices too. */
        const bool is_codes =
            type_is_integer(array->type) ? text_ends_with(array->name, "weight") : float_codes & TYPE_BIT(array->type);
        if (!array->is_taken && is_codes && array->shape.rank >= 2)
            return array_fail(array, quantized->err, "it holds %s codes, but their scales are missing",
                              element_traits[array->type].name);
    }
    return model_add_rest(quantized->model, quantized->store, quantized->err) &&
           check_fused_experts(quantized->model, quantized->err);
}
