/* mlx-lm's adapters. For a module M they have M.lora_a and M.lora_b, whose axes depend on its kind:
 *
 *     linear [R, C]        [C, n]      [n, R]
 *     embedding [R, C]     [R, n]      [n, C]
 *     experts [E, R, C]    [E, n, C]   [E, R, n] */
#include <string.h>

#include "architectures/registry.h"
#include "base/text.h"
#include "checkpoint/adapters/kinds.h"
#include "formats/settings.h"
#include "tensor/derived.h"

static const char stack_marker[] = ".switch_mlp.";

/* A model that MLX did not save may number its experts. */
static Change *find_target(Merge *merge, const char *module)
{
    const char *weight = merge_name(merge, module, ".weight"), *marker = strstr(module, stack_marker);
    const char *const *projections = expert_projections(EXPERTS_JOINED_AS_LLAMA);
    for (unsigned i = 0; weight && marker && i < EXPERT_PROJECTIONS; i++) {
        if (!strcmp(marker + strlen(stack_marker), projections[i]))
            return merge_target_experts(
                merge, arena_printf(merge->scratch, merge->err, "%.*s.experts", (int)(marker - module), module), weight,
                i, 1);
    }
    return merge_target(merge, weight);
}

static bool merge_module(Merge *merge, const char *module, double scale, bool has_magnitudes)
{
    const Tensor *a = merge_require(merge, module, ".lora_a"), *b = a ? merge_require(merge, module, ".lora_b") : NULL;
    const Tensor *magnitude = b && has_magnitudes ? merge_require(merge, module, ".m") : NULL;
    Change *change = b && (magnitude || !has_magnitudes) ? find_target(merge, module) : NULL;
    if (!change)
        return false;
    if (a->shape.rank != 2 || b->shape.rank != 2)
        return merge_update(merge, change, &(Update){b, a, scale, .magnitude = magnitude}, module);
    const Shape *shape = &change->values.tensor->shape;
    const char *dot = strrchr(module, '.'), *leaf = dot ? dot + 1 : module;
    Update update = {a, b, scale, .magnitude = magnitude};
    const bool is_embedding = strstr(leaf, "embed") || !strcmp(leaf, "wte");
    if (!update_fits(&update, shape) || (shape->dims[0] == shape->dims[1] && !is_embedding)) {
        update.b = derived_transpose(b, merge->arena, merge->err);
        update.a = update.b ? derived_transpose(a, merge->arena, merge->err) : NULL;
    }
    return merge_update(merge, change, &update, module);
}

bool mlx_lora_merge(Merge *merge)
{
    const json_t *config = merge->adapter->metadata, *type = json_member(config, "fine_tune_type");
    const json_t *parameters = json_member(config, "lora_parameters"), *scale = json_member(parameters, "scale");
    const bool is_full = json_string_is(type, "full");
    if (!settings_expect_word(config, "fine_tune_type", (const char *const[]){"lora", "dora", "full", NULL},
                              merge->err))
        return false;
    if (!is_full && !json_is_number(scale))
        return json_unexpected(parameters, "scale", "a finite number", merge->err) ||
               fail_in(merge->err, "lora_parameters");
    list_each (const Tensor, tensor, &merge->adapter->tensors) {
        if (is_full && !merge_replace(merge, merge_target(merge, tensor->name), merge_take(merge, tensor->name, "")))
            return false;
        if (is_full || !text_ends_with(tensor->name, ".lora_a"))
            continue;
        const char *module = text_without_suffix(merge->scratch, tensor->name, ".lora_a", merge->err);
        if (!module || !merge_module(merge, module, json_number_value(scale), json_string_is(type, "dora")))
            return false;
    }
    return true;
}
