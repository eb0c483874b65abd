#include "checkpoint/adapters/unsloth.h"

#include <fnmatch.h>

#include "architectures/registry.h"

#define DETAILS "unsloth_fused_expert_lora"
#define GROUPED "grouped_by_expert"
/* The model types whose experts Unsloth ran with its own code. */
#define PATCHED                                                                                                        \
    "@(deepseek_v3|ernie4_5_moe|ernie4_5_vl_moe|gemma4|glm4_moe|glm4_moe_lite|gpt_oss|lfm2_moe|mixtral|qwen3_5_moe|"   \
    "qwen3_moe|qwen3_next|qwen3_vl_moe)?(_text)"

static const json_t *details_of(const json_t *owner, const char *parameter)
{
    return json_member(json_member(json_member(owner, DETAILS), "parameters"), parameter);
}

/* The first object that has `key`, from the most specific, or NULL. An interrupted writer leaves only auto_mapping. */
static const json_t *find_statement(const json_t *config, const char *parameter, const char *key)
{
    const json_t *mapping = json_member(config, "auto_mapping");
    const json_t *places[] = {
        details_of(config, parameter), config, details_of(mapping, parameter), mapping, json_member(config, DETAILS),
        json_member(mapping, DETAILS),
    };
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        if (json_member(places[i], key))
            return places[i];
    }
    return NULL;
}

static bool check_statements(const json_t *config, const char *parameter, uint64_t experts, Error *err)
{
    const json_t *layout = find_statement(config, parameter, "lora_A_layout");
    if (layout && !json_string_is(json_member(layout, "lora_A_layout"), GROUPED))
        return json_unsupported(layout, "lora_A_layout", "\"" GROUPED "\"", err);
    const json_t *count = find_statement(config, parameter, "num_experts");
    if (count && (uint64_t)json_integer_value(json_member(count, "num_experts")) != experts)
        return json_unexpected(count, "num_experts", "as many as the model has", err);
    return true;
}

/* An environment variable could make Unsloth train in PEFT's order, and left no trace. So the order is inferred from
 * the model's type, as Unsloth itself now does. */
static bool infer(Merge *merge, bool *is_grouped)
{
    const json_t *model = merge_config(merge);
    const char *outer = model_type_of(model);
    const char *inner = model_type_of(json_member(model, "text_config"));
    if (!*outer && !*inner)
        return fail_as(merge->err, ERROR_UNSUPPORTED,
                       "it is Unsloth's and has no \"lora_B_layout\", so the order of its experts depends on the "
                       "model's type, which no config.json gives");
    *is_grouped = !fnmatch(PATCHED, outer, FNM_EXTMATCH) || !fnmatch(PATCHED, inner, FNM_EXTMATCH);
    if (!*is_grouped)
        return true;
    return model_warn(merge->model, merge->err, "doubtful_adapter",
                      "the adapter is Unsloth's and has no \"lora_B_layout\", so its experts are read as \"" GROUPED
                      "\", which Unsloth trained by default; if it trained in PEFT's order, set that to \"rank_major\" "
                      "in adapter_config.json");
}

bool unsloth_is_grouped(Merge *merge, const char *parameter, uint64_t experts, bool *is_grouped)
{
    const json_t *config = merge->settings;
    if (!check_statements(config, parameter, experts, merge->err))
        return false;
    const json_t *statement = find_statement(config, parameter, "lora_B_layout");
    const json_t *layout = json_member(statement, "lora_B_layout");
    *is_grouped = json_string_is(layout, GROUPED);
    if (*is_grouped || json_string_is(layout, "rank_major"))
        return true;
    if (layout)
        return json_unsupported(statement, "lora_B_layout", "\"rank_major\" or \"" GROUPED "\"", merge->err);
    const bool is_unsloths = json_is_true(json_member(json_member(config, "auto_mapping"), "unsloth_fixed"));
    return !is_unsloths || infer(merge, is_grouped);
}
