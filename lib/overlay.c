#include "lib/overlay.h"

#include <ctype.h>
#include <string.h>

#include "checkpoint/checkpoint.h"

static const Model *find_component(const Model *pipeline, const char *name)
{
    list_each (const Model, component, &pipeline->components) {
        if (name && !strcmp(component->name, name))
            return component;
    }
    return NULL;
}

bool overlay_choose_base(Model *model, const Model *base, Error *err)
{
    if (!base->components.count && model->components.count)
        return fail_file(err, ERROR_MISUSE,
                         "base=%s is one model, but %s has components; expected a base with the same components",
                         base->folder->path, model->folder->path);
    if (!base->components.count || model->components.count) {
        model->base = base;
        return true;
    }
    /* A component that the base lacks needs nothing from it. */
    model->base = find_component(base, model->name ? model->name : model->base_component);
    if (model->base || model->name)
        return true;
    return fail_file(
        err, ERROR_MISUSE, "base=%s has components, but none named %s; name the subfolder that %s belongs to",
        base->folder->path, model->base_component ? model->base_component : "for this model", model->folder->path);
}

/* Finds the model's tensor of that name, in the checkpoint's terms or else in its own. */
static const Tensor *find_own(const Model *model, const char *name)
{
    const CheckpointTensor *translated = model->checkpoint ? names_get(&model->checkpoint->by_name, name) : NULL;
    return translated ? translated->tensor : names_get(&model->by_name, name);
}

typedef struct {
    Model *model;
    Arena scratch;
    NameTable expert_groups; /* maps the X of "X.experts." to one of the model's names that starts so */
    size_t shared;           /* the number of tensors that both models have */
} Filling;

static const char experts[] = ".experts.";

/* Whether a name with ".experts." goes on with a number, and so is not that of a stack of all experts. */
static bool is_one_expert(const char *name)
{
    const char *rest = strstr(name, experts) + strlen(experts);
    return isdigit((unsigned char)*rest);
}

static char *expert_group(Filling *filling, const char *name, Error *err)
{
    return arena_printf(&filling->scratch, err, "%.*s", (int)(strstr(name, experts) - name), name);
}

static bool note_experts(Filling *filling, Error *err)
{
    const Model *model = filling->model;
    const List *tensors = model->checkpoint ? &model->checkpoint->tensors : &model->tensors;
    for (size_t i = 0; i < tensors->count; i++) {
        const char *name =
            model->checkpoint ? ((CheckpointTensor *)tensors->items[i])->name : ((Tensor *)tensors->items[i])->name;
        if (!strstr(name, experts))
            continue;
        const char *group = expert_group(filling, name, err);
        if (!group || !names_put(&filling->expert_groups, &filling->scratch, group, name, err))
            return false;
    }
    return true;
}

static bool takes_tensors(const Model *model)
{
    return !model->has_foreign_names && !(model->checkpoint && model->checkpoint->is_complete);
}

static bool offer(Filling *filling, const char *name, const Tensor *tensor, Error *err)
{
    Model *model = filling->model;
    const Tensor *own = find_own(model, name);
    if (own) {
        filling->shared++;
        if (shape_equal(&own->shape, &tensor->shape))
            return true;
        return fail_file(err, ERROR_MISUSE, "%s: tensor %s: its shape is %s, but %s in the base, %s", own->source->path,
                         name, shape_text(&own->shape).text, shape_text(&tensor->shape).text, tensor->source->path);
    }
    if (!takes_tensors(model))
        return true;
    /* Experts that one side stacks and the other numbers are the same tensors. */
    if (strstr(name, experts)) {
        const char *group = expert_group(filling, name, err);
        if (!group)
            return false;
        const char *own_expert = *group ? names_get(&filling->expert_groups, group) : NULL;
        if (own_expert && is_one_expert(own_expert) != is_one_expert(name))
            return true;
    }
    Tensor renamed = *tensor;
    renamed.name = name;
    const Tensor *added = model_add(model, &renamed, err);
    if (!added)
        return false;
    return !model->checkpoint || checkpoint_add(model->checkpoint, name, added, err);
}

static bool take_missing(Filling *filling, Error *err)
{
    Model *model = filling->model;
    const Model *base = model->base;
    if (base->checkpoint) {
        list_each (const CheckpointTensor, entry, &base->checkpoint->tensors) {
            if (!offer(filling, entry->name, entry->tensor, err))
                return false;
        }
    } else if (takes_tensors(model)) {
        model->checkpoint = NULL;
        list_each (const Tensor, tensor, &base->tensors) {
            if (!offer(filling, tensor->name, tensor, err))
                return false;
        }
        return model_withhold_checkpoint(model, err, "the base has none: %s", base->checkpoint_error);
    }
    return true;
}

/* What is doubtful about the base is doubtful about the tensors taken from it. */
static bool take_warnings(Model *model, Error *err)
{
    for (size_t i = 0; i < json_array_size(model->base->warnings); i++) {
        json_t *warning = json_array_get(model->base->warnings, i);
        const bool is_about_tensors = !json_string_is(json_object_get(warning, "code"), "side_file_left_out");
        if (is_about_tensors && !json_push(model->warnings, json_incref(warning), err))
            return false;
    }
    return true;
}

bool overlay_fill(Model *model, Error *err)
{
    Filling filling = {.model = model};
    model->own_tensors = model->tensors.count;
    const bool is_filled = note_experts(&filling, err) && take_missing(&filling, err);
    arena_free(&filling.scratch);
    if (!is_filled)
        return false;
    if (model->own_tensors == model->tensors.count)
        return true;
    if (!take_warnings(model, err))
        return false;
    if (filling.shared)
        return true;
    return model_warn(model, err, "unrelated_base",
                      "%s shares no tensor name with its base, %s; is that the right base?", model->folder->path,
                      model->base->folder->path);
}
