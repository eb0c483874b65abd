/* Dense safetensors: the last resort, so it refuses every quantization that the other formats did not claim. */
#include <string.h>

#include "formats/format.h"
#include "formats/leftovers.h"

/* Where quantizers declare themselves: in config.json at any depth, in a file of their own, or in the header. */
static const char *const config_keys[] = {"quantization_config", "compression_config", "quant_config"};
static const struct {
    const char *name, *tool;
} side_files[] =
    {
        {"hf_quant_config.json", "ModelOpt"}, {"quantization_map.json", "quanto"}, {"quanto_qmap.json", "quanto"},
        {"quantization_config.json", NULL},   {"quantize_config.json", NULL},      {"quant_config.json", NULL},
},
  header_keys[] = {
      {"quantization_config", NULL},
      {"_quantization_metadata", "ComfyUI"},
      {"quantization_map_base64", "quanto"},
};

static const char *method_of(const json_t *settings)
{
    static const char *const keys[] = {"quant_method", "method", "quant_algo", "quant_type", "format", "mode"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const char *method = json_string_value(json_member(settings, keys[i]));
        if (method)
            return method;
    }
    return NULL;
}

static bool refuse(const char *place, const char *method, Error *err)
{
    if (!method)
        return fail_as(err, ERROR_UNSUPPORTED,
                       "%s declares a quantization without naming its method; expected a \"quant_method\"", place);
    return fail_as(err, ERROR_UNSUPPORTED,
                   "%s declares the quantization \"%s\", which qfs does not read there; expected awq, bitsandbytes, "
                   "compressed-tensors, fp8, gptq, mxfp4, vptq or MLX's, declared for the whole model",
                   place, method);
}

static bool is_declaration(const char *key, const json_t *value)
{
    for (size_t i = 0; i < COUNT_OF(config_keys); i++) {
        if (!strcmp(key, config_keys[i]))
            return json_object_size(value) || json_string_length(value);
    }
    /* Audio and image codecs use this word too. */
    return !strcmp(key, "quantization") && (json_member(value, "bits") || method_of(value));
}

/* The parser has bounded the depth. */
static bool refuse_nested(json_t *parent, Error *err) // NOLINT(misc-no-recursion)
{
    const char *key;
    size_t index;
    json_t *value;
    json_object_foreach (parent, key, value) {
        if (is_declaration(key, value))
            return refuse(key, json_is_string(value) ? json_string_value(value) : method_of(value), err);
        if (!refuse_nested(value, err))
            return fail_in(err, "%s", key);
    }
    json_array_foreach (parent, index, value) {
        if (!refuse_nested(value, err))
            return false;
    }
    return true;
}

static bool refuse_side_files(const Folder *folder, Arena *arena, Error *err)
{
    for (size_t i = 0; i < COUNT_OF(side_files); i++) {
        if (!folder_has(folder, side_files[i].name))
            continue;
        const json_t *settings = folder_json(folder, side_files[i].name, arena, err);
        if (!settings)
            return false;
        if (json_object_size(settings))
            return refuse(side_files[i].name, side_files[i].tool ? side_files[i].tool : method_of(settings), err);
    }
    return true;
}

static bool refuse_header(const Store *store, Error *err)
{
    for (size_t i = 0; i < COUNT_OF(header_keys); i++) {
        const char *text = json_string_value(json_member(store->metadata, header_keys[i].name));
        if (!text)
            continue;
        AUTO_JSON json_t *settings = json_parse(text, strlen(text), JSON_LAST_KEY_WINS, err);
        refuse(header_keys[i].name, header_keys[i].tool ? header_keys[i].tool : method_of(settings), err);
        return fail_in(err, "safetensors metadata");
    }
    return true;
}

static Probe probe(Location *location, Error *err)
{
    Store *store;
    if (!location_store(location, &store, err))
        return PROBE_FAILED;
    return store ? PROBE_YES : PROBE_NO;
}

static bool open_dense(Model *model, Location *location, const Variant *variant, Error *err)
{
    (void)variant;
    Store *store;
    if (!location_config(location, &model->config, err) || !location_store(location, &store, err))
        return false;
    if (!refuse_nested(model->config, err))
        return fail_in_file(err, "%s/config.json", location->folder->path);
    return refuse_side_files(location->folder, &model->arena, err) && refuse_header(store, err) &&
           leftovers_refuse(store, err) && model_add_rest(model, store, err);
}

const Format safetensors_format = {.name = "safetensors", .probe = probe, .open = open_dense};
