/* The tensors do not name their parameter: the last that is targeted has M.lora_A and M.lora_B, and one before it
 * M.base_layer.lora_A and so on. A is [E * n, C], expert by expert, and B is [R, n * E], with the experts innermost
 * unless Unsloth trained it. */
#include "checkpoint/adapters/peft_experts.h"

#include <fnmatch.h>
#include <string.h>

#include "architectures/registry.h"
#include "base/text.h"
#include "checkpoint/adapters/merge_target.h"
#include "checkpoint/adapters/unsloth.h"
#include "tensor/derived.h"

/* The parameters are listed from the last to the first. */
static const struct {
    const char *name;
    unsigned first, count; /* of the projections */
} parameters[] = {
    {.name = ".down_proj", .first = 2, .count = 1},
    {.name = ".gate_up_proj", .first = 0, .count = 2},
};

bool peft_check_parameters(const Merge *merge, const PeftConfig *config)
{
    const json_t *entries = config->target_parameters;
    bool is_known = !entries || json_is_array(entries);
    for (size_t i = 0; is_known && i < json_array_size(entries); i++) {
        const char *entry = json_string_value(json_array_get(entries, i));
        is_known = entry && !fnmatch("?(*.)@(gate_up_proj|down_proj|weight)", entry, FNM_EXTMATCH);
    }
    if (is_known)
        return true;
    return json_unsupported(merge->settings, "target_parameters",
                            "a list of the experts' gate_up_proj and down_proj, and of weights", merge->err);
}

static bool is_targeted(const PeftConfig *config, const char *parameter)
{
    for (size_t i = 0; i < json_array_size(config->target_parameters); i++) {
        const char *entry = json_string_value(json_array_get(config->target_parameters, i));
        const size_t rest = strlen(parameter) - strlen(entry);
        if (text_ends_with(parameter, entry) && (!rest || parameter[rest - 1] == '.'))
            return true;
    }
    return false;
}

/* PEFT changed its mind twice on which axis of a parameter is the input. */
static bool transposes_squares(const Merge *merge, const PeftConfig *config)
{
    const bool has_inputs_first = architecture_of(merge_config(merge))->has_experts_with_inputs_first;
    if (config->version < PEFT_0_19)
        return true;
    return config->version == PEFT_0_19 ? !has_inputs_first : has_inputs_first;
}

/* Gives B as [E, R, n]. */
static const Tensor *split_by_expert(Merge *merge, const Tensor *b, const char *path, uint64_t experts)
{
    const uint64_t rows = b->shape.dims[0];
    const uint64_t rank = b->shape.dims[1] / experts;
    bool is_grouped = false;
    /* With one column for each expert, the two orders are the same. */
    if (rank > 1 && !unsloth_is_grouped(merge, strrchr(path, '.') + 1, experts, &is_grouped))
        return NULL;
    const Shape stored = is_grouped ? SHAPE(rows, experts, rank) : SHAPE(rows * rank, experts);
    return derived_permute(b, &stored, 0, &SHAPE(experts, rows, rank), merge->arena, merge->err);
}

static bool merge_parameter(Merge *merge, const PeftConfig *config, const char *stem, Change *change, const char *path)
{
    if (!change)
        return false;
    const Tensor *a = merge_require(merge, stem, ".lora_A.weight");
    if (!a)
        return false;
    const Tensor *b = merge_require(merge, stem, ".lora_B.weight");
    if (!b)
        return false;
    const Shape *shape = &change->values.tensor->shape;
    const uint64_t experts = shape->dims[0];
    const uint64_t rank = experts ? a->shape.dims[0] / experts : 0;
    const uint64_t rows = b->shape.dims[0];
    if (shape->rank != 3 || a->shape.rank != 2 || !rank || a->shape.dims[0] % experts ||
        !shape_equal(&b->shape, &SHAPE(rows, a->shape.dims[0])))
        return fail_as(merge->err, ERROR_MISUSE, "%s: its factors, %s and %s, do not fit the model's experts, %s", path,
                       shape_text(&b->shape).text, shape_text(&a->shape).text, shape_text(shape).text);
    Update update = {.b = split_by_expert(merge, b, path, experts), .scale = peft_scale(config, path, rank)};
    if (!update.b)
        return false;
    update.a = derived_reshape(a, &SHAPE(experts, rank, a->shape.dims[1]), merge->arena, merge->err);
    if (!update.a)
        return false;
    update.is_transposed =
        shape->dims[1] == shape->dims[2] ? transposes_squares(merge, config) : shape->dims[1] != rows;
    return merge_update(merge, change, &update, path) && peft_check_rank(merge, config, path, rank);
}

/* PEFT takes a matrix for [out, in] whatever its module is, and looks up its rank and alpha by the parameter's path. */
static bool merge_matrix(Merge *merge, const PeftConfig *config, const char *stem, const char *parameter)
{
    Update update = {.a = merge_require(merge, stem, ".lora_A.weight")};
    if (!update.a)
        return false;
    update.b = merge_require(merge, stem, ".lora_B.weight");
    if (!update.b)
        return false;
    Change *change = merge_target(merge, parameter);
    if (!change)
        return false;
    const Shape *shape = &change->values.tensor->shape;
    if (shape->rank != 2)
        return fail_as(merge->err, ERROR_UNSUPPORTED, "\"target_parameters\" names %s, which is %s; expected a matrix",
                       parameter, shape_text(shape).text);
    const uint64_t rank = update.a->shape.dims[0];
    update.scale = peft_scale(config, parameter, rank);
    return merge_update(merge, change, &update, parameter) && peft_check_rank(merge, config, parameter, rank);
}

static bool merge_stacks(Merge *merge, const PeftConfig *config, const char *stem, bool *is_merged)
{
    const char *path = peft_path(stem);
    for (size_t i = 0; i < COUNT_OF(parameters); i++) {
        const char *parameter = merge_name(merge, path, parameters[i].name);
        if (!parameter)
            return false;
        if (!is_targeted(config, parameter))
            continue;
        Change *change = merge_target_experts(merge, path, parameter, parameters[i].first, parameters[i].count);
        if (!merge_parameter(merge, config, stem, change, parameter))
            return false;
        stem = merge_name(merge, stem, ".base_layer");
        if (!stem)
            return false;
        *is_merged = true;
    }
    return true;
}

bool peft_merge_parameters(Merge *merge, const PeftConfig *config, const char *stem, bool *is_merged)
{
    *is_merged = false;
    if (!config->target_parameters)
        return true;
    /* An entry such as "down_proj" would also match below any module that has a weight of its own. */
    if (text_ends_with(stem, "experts"))
        return merge_stacks(merge, config, stem, is_merged);
    const char *weight = merge_name(merge, peft_path(stem), ".weight");
    if (!weight)
        return false;
    *is_merged = is_targeted(config, weight);
    return !*is_merged || merge_matrix(merge, config, stem, weight);
}
