/* PEFT's adapters. A tensor's name is "base_model.model.", the path of a module, and what it is to that module. */
#include <fnmatch.h>
#include <string.h>

#include "architectures/module_names.h"
#include "architectures/registry.h"
#include "base/text.h"
#include "checkpoint/adapters/kinds.h"
#include "checkpoint/adapters/merge_target.h"
#include "checkpoint/adapters/peft_blocks.h"
#include "checkpoint/adapters/peft_experts.h"
#include "checkpoint/adapters/peft_saved.h"
#include "checkpoint/adapters/tie.h"
#include "tensor/derived.h"

/* GPT-2's Conv1D layers hold [C, R]. The shape of a square one does not tell, but that of c_attn beside it does; the
 * saved flag describes only the last module that was adapted. */
static bool is_square_transposed(Merge *merge, const PeftConfig *config, const Change *change, bool *is_transposed)
{
    const char *name = change->name;
    *is_transposed = config->is_fan_in_fan_out && !is_head_name(name);
    if (fnmatch("*.@(" GPT2_LAYER_NAMES ").weight", name, FNM_EXTMATCH))
        return true;
    const char *leaf = memrchr(name, '.', strlen(name) - strlen(".weight"));
    const char *sibling = arena_printf(merge->scratch, merge->err, "%.*s.c_attn.weight", (int)(leaf - name), name);
    if (!sibling)
        return false;
    const Tensor *fused = merge_find(merge, sibling);
    if (fused && fused->shape.dims[0] != fused->shape.dims[1])
        *is_transposed = fused->shape.dims[0] < fused->shape.dims[1];
    else if (architecture_of(merge_config(merge))->gpt2_layers == GPT2_LAYERS_CONV1D)
        *is_transposed = true;
    return true;
}

/* A convolution has A [n, in, k...] and B [R, n, 1...]. Those of a grouped one stay as they are, and do not fit. */
static bool flatten_kernels(Merge *merge, Update *update, const Shape *shape)
{
    const Shape *a = &update->a->shape;
    const Shape *b = &update->b->shape;
    Shape kernels = *shape;
    kernels.dims[0] = a->dims[0];
    if (!shape_equal(a, &kernels) || !a->dims[0] || b->rank != a->rank ||
        shape_elements(b) != size_mul(b->dims[0], a->dims[0]) || b->dims[1] != a->dims[0])
        return fail_as(merge->err, ERROR_MISUSE, "tensor %s: %s and %s do not fit an ungrouped convolution of %s",
                       update->a->name, shape_text(a).text, shape_text(b).text, shape_text(shape).text);
    const Shape flat_a = SHAPE(a->dims[0], shape_elements(a) / a->dims[0]);
    const Shape flat_b = SHAPE(b->dims[0], a->dims[0]);
    update->a = derived_reshape(update->a, &flat_a, merge->arena, merge->err);
    if (!update->a)
        return false;
    update->b = derived_reshape(update->b, &flat_b, merge->arena, merge->err);
    return update->b != NULL;
}

static bool merge_bias(Merge *merge, const char *path, const Tensor *bias, double scale)
{
    if (json_is_false(json_member(merge->settings, "lora_bias")))
        return fail(merge->err, "tensor %s: PEFT would ignore it, since \"lora_bias\" is false", bias->name);
    return merge_add(merge, merge_target(merge, merge_name(merge, path, ".bias")), bias, scale);
}

static bool take_factors(Merge *merge, const PeftConfig *config, const char *stem, bool is_embedding, Update *update)
{
    update->a = merge_require(merge, stem, is_embedding ? ".lora_embedding_A" : ".lora_A.weight");
    if (!update->a)
        return false;
    update->b = merge_require(merge, stem, is_embedding ? ".lora_embedding_B" : ".lora_B.weight");
    if (!update->b)
        return false;
    if (!config->has_magnitudes)
        return true;
    update->magnitude = merge_take(merge, stem, ".lora_magnitude_vector.weight");
    if (!update->magnitude)
        update->magnitude = merge_require(merge, stem, ".lora_magnitude_vector");
    return update->magnitude;
}

/* Fits the factors of a linear layer or a convolution to the way in which its weight is stored. */
static bool orient(Merge *merge, const PeftConfig *config, const Change *change, Update *update)
{
    const Shape *shape = &change->values.replacement->shape;
    if (shape->rank > 2)
        return flatten_kernels(merge, update, shape);
    if (shape->rank == 2 && shape->dims[0] == shape->dims[1])
        return is_square_transposed(merge, config, change, &update->is_transposed);
    update->is_transposed = shape->rank == 2 && !update_fits(update, shape);
    return true;
}

static bool merge_module(Merge *merge, const PeftConfig *config, const char *stem, bool is_embedding)
{
    const char *path = peft_path(stem);
    Update update = {.is_transposed = is_embedding};
    if (!take_factors(merge, config, stem, is_embedding, &update))
        return false;
    Change *change = merge_target(merge, merge_name(merge, path, ".weight"));
    if (!change || !peft_check_embedding(merge, config, change))
        return false;
    const uint64_t rank = update.a->shape.dims[0];
    update.scale = peft_scale(config, path, rank);
    if (!peft_expand_blocks(merge, &config->blocks, path, &update))
        return false;
    if (!is_embedding && !orient(merge, config, change, &update))
        return false;
    if (!merge_update(merge, change, &update, path) || !peft_check_rank(merge, config, path, rank))
        return false;

    /* PEFT takes a head out of target_modules when it gives it the embedding's factors. */
    const bool follows_embedding = config->keeps_tie && is_head_name(change->name);
    if (!follows_embedding && !peft_check_target(merge, &config->targets, path))
        return false;
    const Tensor *bias = merge_take(merge, stem, ".lora_B.bias");
    return !bias || merge_bias(merge, path, bias, update.scale);
}

static bool take_update(Merge *merge, const PeftConfig *config, const Tensor *tensor)
{
    const bool is_embedding = text_ends_with(tensor->name, ".lora_embedding_A");
    const char *suffix = is_embedding ? ".lora_embedding_A" : ".lora_A.weight";
    /* An inner parameter is taken with the outer one. */
    if (!text_ends_with(tensor->name, suffix) || text_ends_with(tensor->name, ".base_layer.lora_A.weight"))
        return true;
    const char *stem = text_without_suffix(merge->scratch, tensor->name, suffix, merge->err);
    if (!stem)
        return false;
    bool is_merged = false;
    if (!is_embedding && !peft_merge_parameters(merge, config, stem, &is_merged))
        return false;
    return is_merged || merge_module(merge, config, stem, is_embedding);
}

/* Passes over the state that a variant needs only in training. */
static void skip_training_state(Merge *merge, const Tensor *tensor)
{
    static const struct {
        const char *setting, *pattern;
    } states[] = {
        {.setting = "velora_config", .pattern = "*.lora_velora_embed"},
        {.setting = "monteclora_config", .pattern = "*.lora_monteclora_sampler.*"},
    };
    for (size_t i = 0; i < COUNT_OF(states); i++) {
        if (json_member(merge->settings, states[i].setting) && !fnmatch(states[i].pattern, tensor->name, 0))
            merge_take(merge, tensor->name, "");
    }
}

bool peft_merge(Merge *merge)
{
    PeftConfig config = {0};
    if (!peft_read_config(merge, &config) || !peft_check_parameters(merge, &config))
        return fail_in(merge->err, "adapter_config.json");
    list_each (const Tensor, tensor, &merge->adapter->tensors) {
        if (strstr(tensor->name, ".base_layer.out_proj."))
            return fail_as(merge->err, ERROR_UNSUPPORTED,
                           "tensor %s is in a MultiheadAttention, whose scale depends on PEFT's version", tensor->name);
        skip_training_state(merge, tensor);
    }

    tie_find(merge, config.is_for_head);
    if (!peft_take_saved(merge, &config))
        return false;
    list_each (const Tensor, tensor, &merge->adapter->tensors) {
        if (!take_update(merge, &config, tensor))
            return false;
    }
    return true;
}
