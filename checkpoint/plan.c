#include "checkpoint/plan.h"

#include <string.h>

#include "checkpoint/gguf/gguf.h"
#include "checkpoint/linear.h"
#include "checkpoint/mlx/mlx.h"
#include "checkpoint/onnx_genai.h"
#include "checkpoint/side_files.h"
#include "checkpoint/tied_head.h"
#include "checkpoint/uqff.h"

/* Only "quantization_config" always means the weights'. Codecs use the other words for settings of the model. */
static bool is_quantization_setting(const char *key, const json_t *value, bool is_at_top)
{
    static const char *const signs[] = {"quant_method", "group_size", "config_groups", "w_bit", "sparsity_config"};
    if (!strcmp(key, "quantization_config"))
        return true;
    const bool is_plain_word = !strcmp(key, "quantization");
    if (!is_plain_word && strcmp(key, "quant_config") && strcmp(key, "compression_config"))
        return false;
    for (size_t i = 0; i < COUNT_OF(signs); i++) {
        if (json_member(value, signs[i]))
            return true;
    }
    if (!is_at_top || !json_is_object(value))
        return false;
    return !is_plain_word || json_member(value, "bits") || json_member(value, "mode");
}

static void remove_quantization(json_t *value, bool is_at_top)
{
    const char *key;
    json_t *member;
    void *next;
    json_object_foreach_safe(value, next, key, member)
    {
        if (is_quantization_setting(key, member, is_at_top))
            json_object_del(value, key);
        else
            remove_quantization(member, false);
    }
    for (size_t i = 0; i < json_array_size(value); i++)
        remove_quantization(json_array_get(value, i), false);
}

/* Returns the model's own config, or else its base's, or NULL. */
static const json_t *find_config(const Model *model)
{
    if (model->config)
        return model->config;
    const Model *base = model->base;
    if (!base)
        return NULL;
    return base->checkpoint ? base->checkpoint->config : base->config;
}

static bool take_config(Checkpoint *checkpoint, const Model *model, Error *err)
{
    const json_t *config = find_config(model);
    if (config) {
        checkpoint->config = json_keep(checkpoint->arena, json_deep_copy(config), err);
        if (!checkpoint->config)
            return false;
    }
    remove_quantization(checkpoint->config, true);
    if (config && model->has_own_head && !tied_head_set_tied(checkpoint->config, false, err))
        return false;
    /* Only diffusers writes _class_name. */
    checkpoint->weights_stem = json_member(config, "_class_name") ? "diffusion_pytorch_model" : "model";
    return true;
}

/* A model with foreign names is one file: whatever lies beside it is not its own. */
static bool take_files_of(Checkpoint *checkpoint, Model *model, const Model *owner, Error *err)
{
    if (owner->has_foreign_names)
        return true;
    return side_files_add(checkpoint, model, owner, err);
}

/* Finds the last adapter that has rows of the embedding, or NULL. Its rows win, so its tokenizer must too. */
static const AppliedAdapter *find_owner_of_tokens(const Model *model)
{
    const AppliedAdapter *owner = NULL;
    list_each (const AppliedAdapter, adapter, &model->adapters) {
        if (adapter->brings_tokens)
            owner = adapter;
    }
    return owner;
}

/* The first file of a name stays, so later adapters go first. */
static bool take_files_of_adapters(Checkpoint *checkpoint, Model *model, Error *err)
{
    const AppliedAdapter *owner = find_owner_of_tokens(model);
    if (owner && !take_files_of(checkpoint, model, owner->model, err))
        return false;
    const bool has_owners_tokenizer = checkpoint->has_tokenizer;
    for (size_t i = model->adapters.count; i > 0; i--) {
        const AppliedAdapter *adapter = model->adapters.items[i - 1];
        if (adapter != owner && !take_files_of(checkpoint, model, adapter->model, err))
            return false;
    }
    checkpoint->has_adapters_tokenizer = owner ? has_owners_tokenizer : checkpoint->has_tokenizer;
    return true;
}

/* The adapters' files come first, since training may have changed the tokens or the chat template. */
static bool take_side_files(Checkpoint *checkpoint, Model *model, Error *err)
{
    if (!take_files_of_adapters(checkpoint, model, err))
        return false;
    if (!take_files_of(checkpoint, model, model, err))
        return false;
    return !model->base || take_files_of(checkpoint, model, model->base, err);
}

static bool take_tensors(Checkpoint *checkpoint, Model *model, Error *err)
{
    static Translate *const translations[] = {
        [DIALECT_ORIGINAL] = checkpoint_add_as_stored,
        [DIALECT_LINEAR] = linear_translate,
        [DIALECT_GGUF] = gguf_translate,
        [DIALECT_MLX] = mlx_translate,
        [DIALECT_UQFF] = uqff_translate,
        [DIALECT_ONNX_GENAI] = onnx_genai_translate,
    };
    list_each (const Tensor, tensor, &model->tensors) {
        if (!tensor_check_readable(tensor, err))
            return false;
    }
    return translations[model->dialect](model, checkpoint, err);
}

Checkpoint *checkpoint_plan(Model *model, Error *err)
{
    if (model->checkpoint_error)
        return fail_null(err, "%s", model->checkpoint_error);
    if (model->base_component && !model->base)
        return fail_null(err, "the model is an overlay, which lacks the rest of its base; pass base=PATH");
    Checkpoint *checkpoint = arena_new(&model->arena, Checkpoint, err);
    if (!checkpoint)
        return NULL;
    checkpoint->arena = &model->arena;
    checkpoint->name = model->name;
    if (!take_config(checkpoint, model, err))
        return NULL;
    if (!take_side_files(checkpoint, model, err))
        return NULL;
    if (!take_tensors(checkpoint, model, err))
        return NULL;
    list_each (const Model, component, &model->components) {
        if (!component->checkpoint)
            return fail_null(err, "%s: %s", component->name, component->checkpoint_error);
        if (!list_push(&checkpoint->components, checkpoint->arena, component->checkpoint, err))
            return NULL;
    }
    return checkpoint;
}
