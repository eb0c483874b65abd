#include "formats/schemes/common/settings.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

/* These keys come from the settings classes of transformers, GPTQModel, AutoGPTQ, AutoAWQ, AutoRound and vLLM. */
static const char harmless[] =
    /* Who wrote it. */
    "quant_method method provider meta autoround_version model_name_or_path model_file_base_name "
    /* Which modules are quantized, and what the tensors' dtypes and shapes show. */
    "ignore ignored_layers exclude_modules modules_to_not_convert modules_to_convert modules_in_block_to_quantize "
    "block_name_to_quantize module_name_preceding_first_block inside_layer_modules outside_layer_modules "
    "to_quant_block_names quant_block_list supported_types regex_config in_blocks fixed_by_user lm_head pack_dtype "
    "scale_dtype "
    /* How the codes were chosen. */
    "dataset tokenizer batch_size pad_token_id model_seqlen cache_block_outputs damp_percent damp_auto_increment "
    "static_groups true_sequential act_group_aware mse amp iters lr minmax_lr nsamples n_samples seqlen train_bs "
    "gradient_accumulate_steps enable_minmax_tuning enable_norm_bias_tuning enable_quanted_input use_quant_input "
    "low_gpu_mem_usage "
    /* Activations and the KV cache. */
    "activation activation_scheme act_bits act_data_type act_dynamic act_group_size act_sym "
    "attention_input_activations kv_cache_scheme static_kv_* static_attention_* "
    /* How a runtime should load it. */
    "backend dequantize run_compressed use_optimized_inference use_cuda_fp16 use_exllama disable_exllama "
    "disable_exllamav2 exllama_config max_input_length do_fuse fuse_max_seq_len modules_to_fuse";

static const char rotations[] =
    "transform_config rotation rotation_config rotation_configs hadamard_config spinquant_config";

static bool is_listed(const char *key, const char *words)
{
    while (*words) {
        const size_t length = strcspn(words, " ");
        if (!length)
            break;
        const bool is_prefix = words[length - 1] == '*';
        const size_t compared = is_prefix ? length - 1 : length;
        if (!strncmp(key, words, compared) && (is_prefix || !key[length]))
            return true;
        words += length;
        if (*words == ' ')
            words++;
    }
    return false;
}

static bool is_empty(const json_t *value)
{
    return !json_is_boolean(value) && !json_is_number(value) && !json_object_size(value) && !json_array_size(value) &&
           !json_string_length(value);
}

/* Any of these keys, at any depth, quantizes activations unless it is false, "none", or 16 bits or more. */
static bool quantizes_activations(const json_t *settings)
{
    static const char keys[] = "activation activations activation_scheme activation_scale_ub act_bits act_quant_kwargs "
                               "input_activations output_activations input_tensors kv_cache_scheme kv_cache_quant_algo "
                               "load_in_8bit";
    const char *key;
    const json_t *value;
    json_object_foreach ((json_t *)settings, key, value) {
        const bool is_off = is_empty(value) || json_is_false(value) || json_string_is(value, "none") ||
                            (!strcmp(key, "act_bits") && json_number_value(value) >= 16);
        if (is_listed(key, keys) ? !is_off : quantizes_activations(value))
            return true;
    }
    return false;
}

static bool review(Model *model, const char *key, const json_t *value, const char *known, Error *err)
{
    if (is_empty(value) || is_listed(key, known) || is_listed(key, harmless))
        return true;
    if (is_listed(key, rotations)) {
        if (json_is_false(value))
            return true;
        return model_warn_and_withhold(model, err, "transformed_weights",
                                       "the config has a %s: the weights were rotated before they were quantized, and "
                                       "are shown still rotated",
                                       key);
    }
    if (!strcmp(key, "adapter")) {
        model->needs_adapter = true;
        return true;
    }
    return model_warn(model, err, "unknown_setting",
                      "qfs does not know the quantization setting \"%s\"; if that changes the weights, they are wrong",
                      key);
}

bool settings_review(Model *model, const json_t *settings, const char *known, Error *err)
{
    model->quantizes_activations |= quantizes_activations(settings);
    const char *key;
    const json_t *value;
    json_object_foreach ((json_t *)settings, key, value) {
        if (!review(model, key, value, known, err))
            return false;
    }
    return true;
}

bool settings_review_each(Model *model, const json_t *map, const char *known, Error *err)
{
    const char *key;
    const json_t *settings;
    json_object_foreach ((json_t *)map, key, settings) {
        if (!settings_review(model, settings, known, err))
            return false;
    }
    return true;
}

bool settings_expect_word(const json_t *settings, const char *key, const char *const *words, Error *err)
{
    const json_t *value = json_member(settings, key);
    if (!value)
        return true;
    char expected[256] = "";
    for (size_t i = 0; words[i]; i++) {
        if (json_is_string(value) && !strcasecmp(json_string_value(value), words[i]))
            return true;
        const size_t used = strlen(expected);
        snprintf(expected + used, sizeof expected - used, "%s%s", i ? " or " : "", words[i]);
    }
    return json_unsupported(settings, key, expected, err);
}
