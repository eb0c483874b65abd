/* mlx-lm's adapters. For a module M they have M.lora_a and M.lora_b, whose axes depend on its kind:
 *
 *     linear [R, C]        [C, n]      [n, R]
 *     embedding [R, C]     [R, n]      [n, C]
 *     experts [E, R, C]    [E, n, C]   [E, R, n] */
#include <stdlib.h>
#include <string.h>

#include "architectures/module_names.h"
#include "architectures/registry.h"
#include "base/text.h"
#include "checkpoint/adapters/kinds.h"
#include "checkpoint/adapters/merge_target.h"
#include "formats/schemes/common/settings.h"
#include "tensor/derived.h"

static const char stack_marker[] = ".switch_mlp.";

/* A model that MLX did not save may number its experts. */
static Change *find_target(Merge *merge, const char *module)
{
    const char *weight = merge_name(merge, module, ".weight");
    const char *marker = strstr(module, stack_marker);
    const char *const *projections = expert_projections(EXPERTS_JOINED_AS_LLAMA);
    for (unsigned i = 0; weight && marker && i < EXPERT_PROJECTIONS; i++) {
        if (strcmp(marker + strlen(stack_marker), projections[i]))
            continue;
        const char *experts = arena_printf(merge->scratch, merge->err, "%.*s.experts", (int)(marker - module), module);
        return merge_target_experts(merge, experts, weight, i, 1);
    }
    return merge_target(merge, weight);
}

static bool merge_module(Merge *merge, const char *module, double scale, bool has_magnitudes)
{
    const Tensor *a = merge_require(merge, module, ".lora_a");
    if (!a)
        return false;
    const Tensor *b = merge_require(merge, module, ".lora_b");
    if (!b)
        return false;
    const Tensor *magnitude = NULL;
    if (has_magnitudes) {
        magnitude = merge_require(merge, module, ".m");
        if (!magnitude)
            return false;
    }
    Change *change = find_target(merge, module);
    if (!change)
        return false;
    if (a->shape.rank != 2 || b->shape.rank != 2) {
        const Update of_experts = {.b = b, .a = a, .scale = scale, .magnitude = magnitude};
        return merge_update(merge, change, &of_experts, module);
    }
    const Shape *shape = &change->values.tensor->shape;
    /* An embedding's lora_a is the left factor. If the module is a linear layer instead, both are transposed. */
    Update update = {.b = a, .a = b, .scale = scale, .magnitude = magnitude};
    const bool is_embedding = module_has_embedding_name(module);
    if (!update_fits(&update, shape) || (shape->dims[0] == shape->dims[1] && !is_embedding)) {
        update.b = derived_transpose(b, merge->arena, merge->err);
        if (!update.b)
            return false;
        update.a = derived_transpose(a, merge->arena, merge->err);
    }
    return merge_update(merge, change, &update, module);
}

/* mlx-lm adapts the last "num_layers" blocks, or all if that is not positive. */
static bool is_before_adapted_blocks(const Merge *merge, const char *module)
{
    static const char marker[] = "layers.";
    const json_t *model = merge_config(merge);
    const json_t *text_config = json_member(model, "text_config");
    const json_int_t blocks = json_integer_value(json_member(text_config ? text_config : model, "num_hidden_layers"));
    const json_int_t adapted = json_integer_value(json_member(merge->settings, "num_layers"));
    const char *found = strstr(module, marker);
    if (!found || adapted <= 0 || adapted >= blocks)
        return false;
    return strtoll(found + strlen(marker), NULL, 10) < blocks - adapted;
}

/* mlx-lm refuses tensors that its settings do not provide for, and "scale" may then be another run's too. */
static bool check_settings(Merge *merge, const PatternSet *keys, const char *module)
{
    const json_t *parameters = json_member(merge->settings, "lora_parameters");
    const json_t *stated = json_member(parameters, "rank");
    const uint64_t rank = merge_take(merge, module, ".lora_a")->shape.dims[1];
    if (stated && json_number_value(stated) != (double)rank)
        return fail(merge->err,
                    "%s: its factors have rank %" PRIu64 "; expected %g, as \"rank\" in adapter_config.json says",
                    module, rank, json_number_value(stated));
    const char *key = pattern_set_find(keys, module);
    if (!key && keys->patterns.count)
        return fail(merge->err, "it has factors for %s, which \"keys\" in adapter_config.json leaves out", module);
    /* A key that is a whole path counts in any block. */
    const bool is_named_in_full = key && !strcmp(key, module);
    if (!is_named_in_full && is_before_adapted_blocks(merge, module))
        return fail(merge->err, "it has factors for %s, which \"num_layers\" in adapter_config.json leaves out",
                    module);
    return true;
}

static bool merge_factors(Merge *merge, bool has_magnitudes)
{
    const json_t *parameters = json_member(merge->settings, "lora_parameters");
    const json_t *scale = json_member(parameters, "scale");
    if (!json_is_number(scale)) {
        (void)json_unexpected(parameters, "scale", "a finite number", merge->err);
        return fail_in(merge->err, "lora_parameters");
    }
    PatternSet keys = {0};
    if (!merge_read_names(merge, parameters, "keys", &keys))
        return false;
    list_each (const Tensor, tensor, &merge->adapter->tensors) {
        if (!text_ends_with(tensor->name, ".lora_a"))
            continue;
        const char *module = text_without_suffix(merge->scratch, tensor->name, ".lora_a", merge->err);
        if (!module || !merge_module(merge, module, json_number_value(scale), has_magnitudes))
            return false;
        if (!check_settings(merge, &keys, module))
            return false;
    }
    return true;
}

bool mlx_lora_merge(Merge *merge)
{
    const json_t *config = merge->settings;
    const json_t *type = json_member(config, "fine_tune_type");
    if (!settings_expect_word(config, "fine_tune_type", (const char *const[]){"lora", "dora", "full", NULL},
                              merge->err))
        return false;
    if (!json_string_is(type, "full"))
        return merge_factors(merge, json_string_is(type, "dora"));
    list_each (const Tensor, tensor, &merge->adapter->tensors) {
        if (!merge_replace(merge, merge_target(merge, tensor->name), merge_take(merge, tensor->name, "")))
            return false;
    }
    return true;
}
