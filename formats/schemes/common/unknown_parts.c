#include "formats/schemes/common/unknown_parts.h"

#include <fnmatch.h>
#include <string.h>

#include "base/arith.h"
#include "base/scope.h"
#include "tensor/plain.h"

/* The parts that leave a weight as it is, by what follows the name of the module or of the weight. */
static const char *const known_parts[] = {
    "?(*([!.])_)bias",
    /* Activations and the KV cache are quantized as the model runs. */
    "@(input|output|act|activation|q|k|v|kv|prob)_?(global_)@(scale|scale_ub|zero_point|amax|min|max)",
    "@(input|output)_quantizer.@(_amax|amax|scale|zero_point)",
    /* A norm before or after the module is a layer of its own. */
    "@(*([!.])norm|?(*([!.])_)ln).@(weight|bias)",
    /* InternLM-XComposer's layers add these to the tokens of images only, so they cannot be part of the weight. */
    "Plora_[AB].weight",
};

static bool is_known(const char *part)
{
    for (size_t i = 0; i < COUNT_OF(known_parts); i++) {
        if (!fnmatch(known_parts[i], part, FNM_EXTMATCH))
            return true;
    }
    return false;
}

static bool is_quantized(const Tensor *tensor)
{
    return tensor->decoder && tensor_stored_float_type(tensor) == TYPE_UNKNOWN && !tensor_array(tensor);
}

/* Finds the nearest quantized tensor above an array: that of a module it is in, or one whose name it continues, as
 * experts.down_proj_bias does. `name` is a copy, which this cuts short. */
static Tensor *find_owner(const Model *model, char *name)
{
    for (size_t length = strlen(name); length--;) {
        const char separator = name[length];
        if (separator != '.' && separator != '_')
            continue;
        name[length] = 0;
        Tensor *owner = names_get(&model->by_name, name);
        if (!owner && separator == '.')
            owner = names_get_joined(&model->by_name, name, ".weight");
        if (owner)
            return is_quantized(owner) ? owner : NULL;
    }
    return NULL;
}

bool unknown_parts_reject(Model *model, Tensor *tensor, const char *part, Error *err)
{
    tensor->decoder = NULL;
    tensor->error = arena_printf(&model->arena, err, "its module has %s, a part that qfs does not know", part);
    if (!tensor->error)
        return false;
    return model_warn(model, err, "unknown_part", "%s: tensor %s cannot be decoded: %s", tensor->source->path,
                      tensor->name, tensor->error);
}

bool unknown_parts_review(Model *model, const Store *store, Error *err)
{
    list_each (const Array, array, &store->arrays) {
        if (array->is_taken)
            continue;
        AUTO_FREE char *owner_name = strdup(array->name);
        if (!owner_name)
            return fail_memory(err);
        Tensor *owner = find_owner(model, owner_name);
        if (!owner || is_known(array->name + strlen(owner_name) + 1))
            continue;
        if (!unknown_parts_reject(model, owner, array->name, err))
            return false;
    }
    return true;
}
