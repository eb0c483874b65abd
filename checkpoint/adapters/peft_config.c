#include "checkpoint/adapters/peft_config.h"

#include <fnmatch.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "architectures/registry.h"
#include "base/text.h"

#define REFUSED "@(alora_invocation_tokens|layer_replication|use_qalora|*_config)"
/* These initializations leave the base model as it is. */
#define HARMLESS_INITS "@(gaussian|eva|orthogonal|mica|nora)"
/* These settings are read, show in the tensors, or only steer training. */
#define KNOWN                                                                                                          \
    "@(peft_type|peft_version|lora_alpha|alpha_pattern|use_rslora|use_dora|fan_in_fan_out|init_lora_weights|"          \
    "target_parameters|trainable_token_indices|r|rank_pattern|target_modules|exclude_modules|modules_to_save|bias|"    \
    "lora_bias|layers_pattern|layers_to_transform|ensure_weight_tying|lora_dropout|inference_mode|task_type|revision|" \
    "base_model_name_or_path|auto_mapping|eva_config|megatron_core|qalora_group_size|merge_weights|"                   \
    "use_bdlora|velora_config|monteclora_config|lora_B_layout|unsloth_fused_expert_lora)"

const char *peft_path(const char *name)
{
    static const char prefix[] = "base_model.model.";
    return text_starts_with(name, prefix) ? name + strlen(prefix) : name;
}

static bool is_set(const json_t *value)
{
    return json_is_true(value) || json_is_number(value) || json_object_size(value) || json_array_size(value) ||
           json_string_length(value);
}

static bool check_settings(Merge *merge)
{
    json_t *config = merge->settings;
    Error *err = merge->err;
    if (!json_string_is(json_member(config, "peft_type"), "LORA"))
        return json_unsupported(config, "peft_type", "\"LORA\"", err);
    const json_t *init = json_member(config, "init_lora_weights");
    const bool is_harmless = json_is_string(init) && !fnmatch(HARMLESS_INITS, json_string_value(init), FNM_EXTMATCH);
    if (init && !json_is_boolean(init) && !is_harmless)
        return json_unsupported(config, "init_lora_weights", "a start that leaves the base model as it is", err);
    const char *key;
    const json_t *value;
    json_object_foreach (config, key, value) {
        if (!is_set(value) || !fnmatch(KNOWN, key, FNM_EXTMATCH))
            continue;
        if (!fnmatch(REFUSED, key, FNM_EXTMATCH))
            return json_unsupported(config, key, "none, since a merge cannot express it", err);
        if (!model_warn(merge->model, err, "unknown_setting",
                        "qfs does not know the adapter's setting \"%s\"; if that changes the weights, they are wrong",
                        key))
            return false;
    }
    return true;
}

static bool read_number(const json_t *object, const char *key, double *out, Error *err)
{
    *out = json_number_value(json_member(object, key));
    return json_is_number(json_member(object, key)) || json_unexpected(object, key, "a finite number", err);
}

/* Reads an object whose keys are patterns, and whose values are numbers. */
static bool read_patterns(Merge *merge, const char *setting, PatternSet *set, Error *err)
{
    json_t *patterns = json_member(merge->settings, setting);
    if (patterns && !json_is_object(patterns))
        return json_unexpected(merge->settings, setting, "an object", err);
    const char *key;
    const json_t *value;
    json_object_foreach (patterns, key, value) {
        double number;
        if (!read_number(patterns, key, &number, err) ||
            !pattern_set_add(set, key, PATTERN_ENDING, value, merge->scratch, err))
            return fail_in(err, "%s", setting);
    }
    pattern_set_finish(set);
    return true;
}

/* The merge takes each rank from the tensors, so a pattern that qfs cannot match only stops the check. */
static bool read_ranks(Merge *merge, PeftConfig *config)
{
    Error problem;
    config->are_ranks_known = read_patterns(merge, "rank_pattern", &config->ranks, &problem);
    if (config->are_ranks_known || problem.kind == ERROR_UNSUPPORTED)
        return true;
    *merge->err = problem;
    return false;
}

static int64_t parse_version(const char *text)
{
    int64_t version = 0;
    for (int part = 0; part < 3; part++) {
        char *end;
        version = 1000 * version + (int64_t)min_u64(strtoul(text, &end, 10), 999);
        text = *end == '.' ? end + 1 : "";
    }
    return version;
}

bool peft_read_config(Merge *merge, PeftConfig *config)
{
    const json_t *keys = merge->settings;
    Error *err = merge->err;
    if (!check_settings(merge))
        return false;
    const char *version = json_get_string_or(keys, "peft_version", "", err);
    if (!version)
        return false;
    const json_t *task = json_member(keys, "task_type");
    *config = (PeftConfig){.version = parse_version(version),
                           .is_for_head = json_string_is(task, "CAUSAL_LM") || json_string_is(task, "SEQ_2_SEQ_LM"),
                           .target_parameters = json_member(keys, "target_parameters"),
                           .token_indices = json_member(keys, "trainable_token_indices")};
    if (!read_number(keys, "lora_alpha", &config->alpha, err) ||
        !read_patterns(merge, "alpha_pattern", &config->alphas, err))
        return false;
    if (!read_ranks(merge, config))
        return false;
    if (!peft_read_targets(merge, &config->targets) || !peft_read_blocks(merge, &config->blocks))
        return false;
    if (!json_get_bool_or(keys, "use_rslora", false, &config->is_rank_stabilized, err))
        return false;
    if (!json_get_bool_or(keys, "use_dora", false, &config->has_magnitudes, err))
        return false;
    if (!json_get_bool_or(keys, "ensure_weight_tying", false, &config->keeps_tie, err))
        return false;
    return json_get_bool_or(keys, "fan_in_fan_out", false, &config->is_fan_in_fan_out, err);
}

bool peft_check_rank(const Merge *merge, const PeftConfig *config, const char *path, uint64_t rank)
{
    if (!config->are_ranks_known)
        return true;
    const json_t *own = pattern_set_find(&config->ranks, path);
    const json_t *stated = own ? own : json_member(merge->settings, "r");
    if (!stated || json_number_value(stated) == (double)rank)
        return true;
    return fail(merge->err,
                "%s: its factors have rank %" PRIu64 "; expected %g, as \"%s\" in adapter_config.json says; is the "
                "config of another run?",
                path, rank, json_number_value(stated), own ? "rank_pattern" : "r");
}

/* These types multiply by a constant inside the embedding's module, also in transformers 4. Until 0.18, PEFT left that
 * out of what it trained, and later versions put it in when they load the same adapter. */
bool peft_check_embedding(const Merge *merge, const PeftConfig *config, const Change *change)
{
    const bool is_scaled = !fnmatch("@(gemma3*|xglm)", model_type_of(merge_config(merge)), FNM_EXTMATCH) &&
                           strstr(change->name, "embed_tokens");
    if (!is_scaled || config->version >= PEFT_0_18)
        return true;
    return fail_as(merge->err, ERROR_UNSUPPORTED,
                   "it trains %s, whose scale PEFT ignored before 0.18, and adapter_config.json has no later "
                   "\"peft_version\"",
                   change->name);
}

double peft_scale(const PeftConfig *config, const char *path, uint64_t rank)
{
    const json_t *own = pattern_set_find(&config->alphas, path);
    const double alpha = own ? json_number_value(own) : config->alpha;
    return alpha / (config->is_rank_stabilized ? sqrt((double)rank) : (double)rank);
}
