#include "formats/discovery/adapters.h"

#include <fnmatch.h>
#include <string.h>

#include "base/text.h"

/* These occur in the names of the adapter tensors of PEFT, mlx-lm, llama.cpp and the trainers of image models. */
static const char *const markers[] = {"lora_", "lora.", "ia3_l", "hada_w", "lokr_w"};

bool adapters_is_file_name(const char *name)
{
    return !fnmatch("*adapter*.@(safetensors|bin|npz)?(.zst)", name, FNM_EXTMATCH);
}

static bool is_from_adapter_file(const Tensor *tensor)
{
    const char *slash = strrchr(tensor->source->path, '/');
    return adapters_is_file_name(slash ? slash + 1 : tensor->source->path);
}

bool adapters_warn_of_neighbour(Model *model, Error *err)
{
    if (model->needs_adapter)
        return model_warn_and_withhold(model, err, "unapplied_adapter",
                                       "the config names an adapter, which only -o adapter=PATH merges; these are the "
                                       "weights without it");
    if (!model->tensors.count || is_from_adapter_file(model->tensors.items[0]))
        return true;
    list_each (const char, name, &model->folder->names) {
        if (adapters_is_file_name(name))
            return model_warn(
                model, err, "unapplied_adapter",
                "%s: %s is an adapter, which only -o adapter=PATH merges; these are the weights without it",
                model->folder->path, name);
    }
    return true;
}

static bool is_of_adapter(const Model *model, const Tensor *tensor)
{
    for (size_t i = 0; i < COUNT_OF(markers); i++) {
        if (strstr(tensor->name, markers[i]))
            return true;
    }
    return folder_has(model->folder, "adapter_config.json") && is_from_adapter_file(tensor);
}

bool adapters_check_overlay(Model *model, const Model *base, Error *err)
{
    /* A few architectures have such tensors of their own, and then so does a base that has any weights. */
    list_each (const Tensor, tensor, &model->tensors) {
        if (base->tensors.count && !names_get(&base->by_name, tensor->name) && is_of_adapter(model, tensor))
            return model_warn_and_withhold(
                model, err, "unapplied_adapter",
                "%s is an adapter, which base= does not merge; name the base as the source, and pass -o adapter=PATH",
                tensor->source->path);
    }
    return true;
}
