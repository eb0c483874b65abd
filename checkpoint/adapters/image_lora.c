/* The LoRAs of image and video models: those of sd-scripts, ComfyUI, diffusers and LyCORIS. */
#include <string.h>

#include "base/text.h"
#include "checkpoint/adapters/image_methods.h"
#include "checkpoint/adapters/image_target.h"
#include "checkpoint/adapters/kinds.h"
#include "checkpoint/adapters/peft_config.h"
#include "tensor/plain.h"

#define METADATA "lora_adapter_metadata"

/* The config of PEFT that diffusers saves in the file, in the place of alphas. */
typedef struct {
    const char *component; /* what its keys start with, which may be ""; NULL if there is no such config */
    PeftConfig peft;
} SavedConfig;

/* Keeps the settings of the denoising model, without their prefix. */
static bool select_settings(json_t *all, json_t *selected, SavedConfig *config, Error *err)
{
    const char *key;
    json_t *value;
    json_object_foreach (all, key, value) {
        const char *component = image_prefix_of(key);
        if (!*component && strchr(key, '.'))
            continue;
        if (config->component && strcmp(config->component, component))
            return fail(err, "it has settings under both \"%s\" and \"%s\"", config->component, component);
        config->component = component;
        if (!json_put(selected, key + strlen(component), json_incref(value), err))
            return false;
    }
    if (json_member(selected, "peft_type"))
        return true;
    return json_put(selected, "peft_type", json_string("LORA"), err);
}

static bool read_saved_config(Merge *merge, SavedConfig *config)
{
    Error *err = merge->err;
    const json_t *text = json_member(merge->adapter->metadata, METADATA);
    if (!text)
        return true;
    if (!json_is_string(text))
        return fail(err, "it is no text");
    AUTO_JSON json_t *all = json_parse(json_string_value(text), json_string_length(text), JSON_LAST_KEY_WINS, err);
    if (!all)
        return false;
    if (!json_is_object(all))
        return fail(err, "it is no JSON object");
    merge->settings = json_keep(merge->scratch, json_object(), err);
    if (!merge->settings || !select_settings(all, merge->settings, config, err))
        return false;
    return !config->component || peft_read_config(merge, &config->peft);
}

static bool read_alpha(Merge *merge, const Tensor *tensor, double *alpha)
{
    merge_take(merge, tensor->name, "");
    if (!tensor_check_readable(tensor, merge->err))
        return false;
    if (shape_elements(&tensor->shape) != 1)
        return fail(merge->err, "tensor %s: its shape is %s; expected one number", tensor->name,
                    shape_text(&tensor->shape).text);
    const Array *array = tensor_array(tensor);
    int64_t integer = 0;
    float real = 0;
    const bool is_integer = tensor_is_integer(tensor);
    const bool is_read =
        is_integer ? array_read_ints(array, 1, &integer, merge->err) : array_read_floats(array, 1, &real, merge->err);
    *alpha = is_integer ? (double)integer : real;
    return is_read;
}

static bool scale_from_config(Merge *merge, const SavedConfig *config, const char *module, const Factors *factors,
                              double *scale)
{
    /* The config's patterns are for dotted names. */
    const char *prefix = image_prefix_of(module);
    if (text_ends_with(prefix, "_") || (*config->component && strcmp(prefix, config->component)))
        return fail(merge->err, "%s has no alpha, and " METADATA " is for names that start with \"%s\"", module,
                    config->component);
    if (config->peft.has_magnitudes && !factors->magnitudes.lengths)
        return fail(merge->err, "tensor %s.lora_magnitude_vector is missing, though " METADATA " has \"use_dora\"",
                    module);
    *scale = peft_scale(&config->peft, module + strlen(prefix), factors->rank);
    return true;
}

static bool read_scale(Merge *merge, const SavedConfig *config, const ModuleKeys *keys, const Factors *factors,
                       double *scale)
{
    const Tensor *stored = keys->tensors[KEY_ALPHA];
    double alpha = 0;
    *scale = 1;
    if (stored && !read_alpha(merge, stored, &alpha))
        return false;
    if (!factors->rank)
        return true;
    if (!stored && config->component)
        return scale_from_config(merge, config, keys->module, factors, scale);
    /* The trainers take an alpha of 0 for none. */
    if (alpha != 0)
        *scale = alpha / (double)factors->rank;
    return true;
}

/* Adds the tensor of that kind to the weight or the bias, if the module has one. */
static bool add_whole(Merge *merge, const ModuleKeys *keys, const ImageModule *module, KeyKind kind, double scale)
{
    if (!keys->tensors[kind])
        return true;
    const Tensor *addend = image_keys_require(merge, keys, kind);
    if (!addend)
        return false;
    Change *change = image_change_of(merge, module, keys->module, kind != KEY_DIFF);
    if (!change)
        return fail_in(merge->err, "tensor %s", addend->name);
    return merge_add(merge, change, addend, scale);
}

static bool merge_factors(Merge *merge, const SavedConfig *config, const ModuleKeys *keys, const ImageModule *module)
{
    Change *change = image_change_of(merge, module, keys->module, false);
    Factors factors;
    if (!change || !image_read_factors(merge, keys, change, &factors))
        return false;
    double scale;
    if (!read_scale(merge, config, keys, &factors, &scale))
        return false;
    return image_add_factors(merge, change, &factors, scale, keys->module) &&
           add_whole(merge, keys, module, KEY_UP_BIAS, scale);
}

/* What this does not take, such as a lone alpha or a second method, is refused later as unused. */
static bool merge_module(Merge *merge, const SavedConfig *config, const ModuleKeys *keys)
{
    const ImageModule *module;
    if (!image_find_module(merge, keys->module, &module))
        return false;
    if (!module)
        return fail_as(merge->err, ERROR_MISUSE, "it changes %s, which the model does not have", keys->module);
    const bool has_factors = image_method_of(keys) != METHOD_NONE;
    if (has_factors && !merge_factors(merge, config, keys, module))
        return false;
    if (!has_factors && !add_whole(merge, keys, module, KEY_DIFF, 1))
        return false;
    return add_whole(merge, keys, module, KEY_BIAS_DIFF, 1);
}

/* Some trainers write a config of PEFT beside a file that is meant for ComfyUI, which reads none. */
static bool warn_of_ignored_config(Merge *merge, const SavedConfig *saved, const List *modules)
{
    const Folder *folder = merge->adapter->folder;
    const ModuleKeys *first = modules->items[0];
    if (saved->component || first->tensors[KEY_ALPHA] || !folder_has(folder, "adapter_config.json"))
        return true;
    Error problem;
    const json_t *config = folder_json(folder, "adapter_config.json", merge->scratch, &problem);
    if (!config)
        return error_is_lasting(&problem, merge->err);
    const bool is_unscaled =
        json_number_value(json_member(config, "lora_alpha")) == json_number_value(json_member(config, "r")) &&
        !json_is_true(json_member(config, "use_rslora")) && !json_object_size(json_member(config, "alpha_pattern"));
    if (is_unscaled)
        return true;
    return model_warn(merge->model, merge->err, "doubtful_adapter",
                      "%s: the adapter has ComfyUI's names and no alpha, so its scale is 1, as in "
                      "ComfyUI; the adapter_config.json beside it would give another",
                      folder->path);
}

bool image_lora_merge(Merge *merge)
{
    SavedConfig config = {0};
    if (!read_saved_config(merge, &config))
        return fail_in(merge->err, METADATA);
    List modules = {0};
    if (!image_keys_read(merge, &modules))
        return false;
    list_each (const ModuleKeys, keys, &modules) {
        if (!merge_module(merge, &config, keys))
            return false;
    }
    return warn_of_ignored_config(merge, &config, &modules);
}
