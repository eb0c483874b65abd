#include "checkpoint/checkpoint.h"

#include <string.h>

#include "base/text.h"
#include "checkpoint/side_files.h"

bool checkpoint_add(Checkpoint *checkpoint, const char *name, const Tensor *tensor, Error *err)
{
    if (!name || !tensor)
        return false;
    if (tensor->error)
        return fail_as(err, ERROR_UNSUPPORTED, "tensor %s: %s", tensor->name, tensor->error);
    if (names_get(&checkpoint->by_name, name))
        return fail(err, "two tensors would be named %s", name);
    if (checkpoint->tensors.count == LIMIT_TENSORS)
        return fail_as(err, ERROR_LIMIT, "it would be past the limit of %" PRIu64 " tensors", LIMIT_TENSORS);
    const CheckpointTensor *entry =
        arena_copy(checkpoint->arena, &(CheckpointTensor){name, tensor}, sizeof *entry, err);
    return list_push(&checkpoint->tensors, checkpoint->arena, entry, err) &&
           names_put(&checkpoint->by_name, checkpoint->arena, name, entry, err);
}

bool checkpoint_add_file(Checkpoint *checkpoint, const CheckpointFile *file, Error *err)
{
    if (names_get(&checkpoint->files_by_name, file->name))
        return true;
    const CheckpointFile *copy = arena_copy(checkpoint->arena, file, sizeof *file, err);
    return list_push(&checkpoint->files, checkpoint->arena, copy, err) &&
           names_put(&checkpoint->files_by_name, checkpoint->arena, file->name, copy, err);
}

static bool is_quantization_setting(const char *key, const json_t *value)
{
    const bool is_other_spelling =
        !strcmp(key, "quantization") || !strcmp(key, "quant_config") || !strcmp(key, "compression_config");
    return !strcmp(key, "quantization_config") || (is_other_spelling && json_is_object(value));
}

static void remove_quantization(json_t *value)
{
    const char *key;
    json_t *member;
    void *next;
    json_object_foreach_safe(value, next, key, member)
    {
        if (is_quantization_setting(key, member))
            json_object_del(value, key);
        else
            remove_quantization(member);
    }
    for (size_t i = 0; i < json_array_size(value); i++)
        remove_quantization(json_array_get(value, i));
}

static bool take_config(Checkpoint *checkpoint, const Model *model, Error *err)
{
    const Model *base = model->base;
    const json_t *config = model->config      ? model->config
                           : !base            ? NULL
                           : base->checkpoint ? base->checkpoint->config
                                              : base->config;
    if (config && !(checkpoint->config = json_keep(checkpoint->arena, json_deep_copy(config), err)))
        return false;
    remove_quantization(checkpoint->config);
    /* Only diffusers writes _class_name. */
    checkpoint->weights_stem = json_member(config, "_class_name") ? "diffusion_pytorch_model" : "model";
    return true;
}

/* A model with foreign names is one file: whatever lies beside it is not its own. */
static bool take_side_files(Checkpoint *checkpoint, Model *model, Error *err)
{
    const Model *base = model->base;
    return (model->has_foreign_names || side_files_add(checkpoint, model, model, err)) &&
           (!base || base->has_foreign_names || side_files_add(checkpoint, model, base, err));
}

static bool take_tensors(Checkpoint *checkpoint, Model *model, Error *err)
{
    list_each (const Tensor, tensor, &model->tensors) {
        if (tensor->error)
            return fail_as(err, ERROR_UNSUPPORTED, "tensor %s: %s", tensor->name, tensor->error);
        if (!model->translate && !checkpoint_add(checkpoint, tensor->name, tensor, err))
            return false;
    }
    return !model->translate || model->translate(model, checkpoint, err);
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
    if (!take_config(checkpoint, model, err) || !take_side_files(checkpoint, model, err) ||
        !take_tensors(checkpoint, model, err))
        return NULL;
    list_each (const Model, component, &model->components) {
        if (!component->checkpoint)
            return fail_null(err, "%s: %s", component->name, component->checkpoint_error);
        if (!list_push(&checkpoint->components, checkpoint->arena, component->checkpoint, err))
            return NULL;
    }
    return checkpoint;
}
