#include "formats/discovery/declaration.h"

#include <string.h>

#include "formats/schemes/schemes.h"

/* Any quantizer may declare itself in config.json at any depth, in a file of its own, or in the header. */
static const char *const config_keys[] = {"quantization_config", "compression_config", "quant_config"};
static const char *const settings_files[] = {"quantization_config.json", "quantize_config.json", "quant_config.json"};
static const char header_key[] = "quantization_config";

const json_t *declaration_in_config(const json_t *config)
{
    const json_t *const places[] = {
        json_member(config, "quantization_config"),
        json_member(json_member(config, "text_config"), "quantization_config"),
        json_member(config, "compression_config"),
    };
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        if (json_object_size(places[i]))
            return places[i];
    }
    return NULL;
}

static bool find_settings(const Location *location, const json_t *config, Declaration *out, Error *err)
{
    out->settings = declaration_in_config(config);
    if (out->settings) {
        out->file = "config.json";
        return true;
    }
    static const char *const files[] = {"quantize_config.json", "quant_config.json"};
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        if (folder_has(location->folder, files[i])) {
            out->file = files[i];
            out->settings = folder_json(location->folder, files[i], location->arena, err);
            return out->settings != NULL;
        }
    }
    return true;
}

/* The oldest files of three libraries have no "quant_method". */
static const char *declared_method(const Declaration *declared)
{
    const json_t *settings = declared->settings;
    const json_t *method = json_member(settings, "quant_method");
    if (method)
        return json_string_value(method);
    if (json_is_true(json_member(settings, "load_in_4bit")) || json_is_true(json_member(settings, "load_in_8bit")))
        return "bitsandbytes";
    if (!strcmp(declared->file, "quantize_config.json"))
        return "gptq";
    return json_member(settings, "w_bit") ? "awq" : NULL;
}

/* Some schemes have their own way to be declared, and a function that knows it. */
static const Scheme *find_self_declared(const Folder *folder, json_t *config, const Store *store)
{
    for (const Scheme *const *scheme = schemes; *scheme; scheme++) {
        if ((*scheme)->is_declared && (*scheme)->is_declared(folder, config, store))
            return *scheme;
    }
    return NULL;
}

static bool has_method(const Scheme *scheme, const char *method)
{
    if (!scheme->name || scheme->is_declared)
        return false;
    return !strcasecmp(method, scheme->name) || (scheme->alias && !strcasecmp(method, scheme->alias));
}

bool declaration_find(Location *location, const Store *store, Declaration *declared, Error *err)
{
    json_t *config;
    *declared = (Declaration){0};
    if (!location_config(location, &config, err))
        return false;
    declared->scheme = find_self_declared(location->folder, config, store);
    if (declared->scheme)
        return true;
    if (!find_settings(location, config, declared, err))
        return false;
    const char *method = declared->settings ? declared_method(declared) : NULL;
    if (!method)
        return true;
    for (const Scheme *const *scheme = schemes; *scheme; scheme++) {
        if (has_method(*scheme, method))
            declared->scheme = *scheme;
    }
    return true;
}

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
    error_set(err, ERROR_UNSUPPORTED,
              "%s declares the quantization \"%s\", which qfs does not read there; expected one of", place, method);
    for (const Scheme *const *scheme = schemes; *scheme; scheme++) {
        if ((*scheme)->name)
            error_append(err, " %s,", (*scheme)->name);
    }
    return fail_more(err, " declared for the whole model");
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

/* Without a title, the settings name the method. */
static bool refuse_file(const Folder *folder, const char *name, const char *title, Error *err)
{
    if (!name || !folder_has(folder, name))
        return true;
    AUTO_ARENA Arena scratch = {0};
    const json_t *settings = folder_json(folder, name, &scratch, err);
    if (!settings)
        return false;
    if (!json_object_size(settings))
        return true;
    return refuse(name, title ? title : method_of(settings), err);
}

static bool refuse_files(const Folder *folder, Error *err)
{
    for (const Scheme *const *scheme = schemes; *scheme; scheme++) {
        for (size_t i = 0; i < MAX_SETTINGS_FILES; i++) {
            if (!refuse_file(folder, (*scheme)->settings_files[i], (*scheme)->title, err))
                return false;
        }
    }
    for (size_t i = 0; i < COUNT_OF(settings_files); i++) {
        if (!refuse_file(folder, settings_files[i], NULL, err))
            return false;
    }
    return true;
}

static bool refuse_header(const Store *store, Error *err)
{
    const char *text = json_string_value(json_member(store->metadata, header_key));
    if (text) {
        AUTO_JSON json_t *settings = json_parse(text, strlen(text), JSON_LAST_KEY_WINS, err);
        return refuse(header_key, method_of(settings), err);
    }
    for (const Scheme *const *scheme = schemes; *scheme; scheme++) {
        const char *key = (*scheme)->header_key;
        if (key && json_member(store->metadata, key))
            return refuse(key, (*scheme)->title, err);
    }
    return true;
}

bool declaration_refuse_any(const Location *location, const Store *store, Error *err)
{
    if (!refuse_nested(location->config, err))
        return fail_in_file(err, "%s/config.json", location->folder->path);
    if (!refuse_files(location->folder, err))
        return false;
    if (!refuse_header(store, err))
        return fail_in(err, "safetensors metadata");
    return true;
}
