#include "formats/overlay.h"

#include <string.h>

#include "formats/checkpoint.h"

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
        return fail(err, "base=%s is one model, but %s has components; expected a base with the same components",
                    base->folder->path, model->folder->path);
    if (!base->components.count || model->components.count) {
        model->base = base;
        return true;
    }
    /* A component that the base lacks needs nothing from it. */
    model->base = find_component(base, model->name ? model->name : model->base_component);
    return model->base || model->name ||
           fail(err, "base=%s has components, but none named %s; name the subfolder that %s belongs to",
                base->folder->path, model->base_component ? model->base_component : "for this model",
                model->folder->path);
}

/* The model's tensor of that name, in its own terms or in the checkpoint's. */
static const Tensor *find_own(const Model *model, const char *name)
{
    const CheckpointTensor *translated = model->checkpoint ? names_get(&model->checkpoint->by_name, name) : NULL;
    return translated ? translated->tensor : names_get(&model->by_name, name);
}

static bool offer(Model *model, const char *name, const Tensor *tensor, size_t *shared, Error *err)
{
    const Tensor *own = find_own(model, name);
    *shared += own != NULL;
    if (own)
        return shape_equal(&own->shape, &tensor->shape) ||
               fail(err, "%s: tensor %s: its shape is %s, but %s in the base, %s", own->source->path, name,
                    shape_text(&own->shape).text, shape_text(&tensor->shape).text, tensor->source->path);
    /* Experts have several spellings, so those of a model that renames its own would appear twice. */
    if (model->has_foreign_names || (model->translate && strstr(name, ".experts.")))
        return true;
    Tensor renamed = *tensor;
    renamed.name = name;
    const Tensor *added = model_add(model, &renamed, err);
    return added && (!model->checkpoint || checkpoint_add(model->checkpoint, name, added, err));
}

bool overlay_fill(Model *model, Error *err)
{
    const Model *base = model->base;
    size_t shared = 0;
    model->own_tensors = model->tensors.count;
    if (base->checkpoint) {
        list_each (const CheckpointTensor, entry, &base->checkpoint->tensors) {
            if (!offer(model, entry->name, entry->tensor, &shared, err))
                return false;
        }
    } else if (!model->has_foreign_names) {
        model->checkpoint = NULL;
        if (!model_withhold_checkpoint(model, err, "the base has none: %s", base->checkpoint_error))
            return false;
        list_each (const Tensor, tensor, &base->tensors) {
            if (!offer(model, tensor->name, tensor, &shared, err))
                return false;
        }
    }
    return shared || model->own_tensors == model->tensors.count ||
           model_warn(model, err, "unrelated_base",
                      "%s shares no tensor name with its base, %s; is that the right base?", model->folder->path,
                      base->folder->path);
}
