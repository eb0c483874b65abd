#include "formats/schemes/sdnq/config.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "tensor/rotation.h"

enum { MAX_TYPES = 256, MAX_TYPE_BYTES = 64 };

/* A member of modules_dtype_dict. Its key is a type, or a least width such as "minimum_6bit". */
typedef struct {
    const char *type;
    unsigned least_bits; /* if set, the type applies only in place of a narrower one */
    NameList modules;
} Typed;

static unsigned parse_version(const char *text)
{
    if (!text || strlen(text) > strlen("999.999.999") || fnmatch("+([0-9]).+([0-9]).+([0-9])", text, FNM_EXTMATCH))
        return 0;
    unsigned version = 0;
    for (unsigned i = 0; i < 3; i++) {
        char *end;
        version = version * 1000 + (unsigned)min_u64(strtoul(text, &end, 10), 999);
        text = end + 1;
    }
    return version;
}

/* transformers renames some models' tensors as it saves them. An entry for one layer's weight then matches nothing, and
 * that weight would pass for one of the default type. */
static bool check_entry(const SdnqConfig *config, const char *entry)
{
    const bool is_whole_name = entry[0] != '.' && !strchr(entry, '*') && text_ends_with(entry, ".weight");
    if (!is_whole_name || !strpbrk(entry, "0123456789") || store_find(config->quantized->store, entry, ""))
        return true;
    return fail(config->quantized->err, "it lists tensor %s, which is missing or has another name", entry);
}

static bool add_entry(const SdnqConfig *config, NameList *list, const char *entry)
{
    if (list != &config->skipped && !check_entry(config, entry))
        return false;
    return name_list_add(list, entry, config->scratch, config->quantized->err);
}

static bool read_list(const SdnqConfig *config, const json_t *holder, const char *key, NameList *list)
{
    Error *err = config->quantized->err;
    const json_t *entries = json_member(holder, key);
    if (json_is_string(entries))
        return add_entry(config, list, json_string_value(entries)) || fail_in(err, "\"%s\"", key);
    if (entries && !json_is_array(entries))
        return json_unexpected(holder, key, "a list of names", err);
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const char *entry = json_string_value(json_array_get(entries, i));
        if (!entry)
            return json_unexpected(holder, key, "a list of names", err);
        if (!add_entry(config, list, entry))
            return fail_in(err, "\"%s\"", key);
    }
    return true;
}

static bool read_type_key(const SdnqConfig *config, const char *key, Typed *typed)
{
    Error *err = config->quantized->err;
    char *lower = arena_printf(config->scratch, err, "%.*s", MAX_TYPE_BYTES, key);
    if (!lower)
        return false;
    for (char *at = lower; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    typed->type = lower;
    /* Any other key is taken for a type, which is refused if a module has it. */
    if (fnmatch("@(minimum?([-_])?(int|uint)[1-9]?(?([-_])bit?(s))|?(int|uint)[1-9]?([-_])bit?(s))", lower,
                FNM_EXTMATCH))
        return true;
    typed->least_bits = (unsigned)(*strpbrk(lower, "123456789") - '0');
    const bool is_unsigned = strstr(lower, "uint") || typed->least_bits <= 4;
    typed->type = arena_printf(config->scratch, err, "%sint%u", is_unsigned ? "u" : "", typed->least_bits);
    return typed->type;
}

static bool read_types(SdnqConfig *config, const json_t *types)
{
    Error *err = config->quantized->err;
    if (json_object_size(types) > MAX_TYPES)
        return fail_as(err, ERROR_LIMIT, "it is past the limit of %d types", MAX_TYPES);
    const char *key;
    const json_t *entries;
    size_t patterns = 0;
    json_object_foreach ((json_t *)types, key, entries) {
        Typed *typed = arena_new(config->scratch, Typed, err);
        if (!list_push(&config->typed, config->scratch, typed, err))
            return false;
        if (!read_type_key(config, key, typed))
            return false;
        if (!read_list(config, types, key, &typed->modules))
            return false;
        patterns += typed->modules.patterns.count;
        if (patterns > NAME_LIST_MAX_PATTERNS)
            return fail_as(err, ERROR_LIMIT, "its lists are past the limit of %d patterns", NAME_LIST_MAX_PATTERNS);
    }
    return true;
}

static bool read_overrides(SdnqConfig *config, const json_t *overrides)
{
    const char *entry;
    const json_t *own;
    json_object_foreach ((json_t *)overrides, entry, own) {
        if (!json_is_object(own))
            return json_unexpected(overrides, entry, "an object", config->quantized->err);
        if (!add_entry(config, &config->overrides, entry))
            return false;
    }
    return true;
}

static bool read_map(SdnqConfig *config, const char *key, bool (*read)(SdnqConfig *config, const json_t *map))
{
    const Quantized *quantized = config->quantized;
    const json_t *map = json_member(quantized->settings, key);
    if (map && !json_is_object(map))
        return json_unexpected(quantized->settings, key, "an object", quantized->err);
    return read(config, map) || fail_in(quantized->err, "\"%s\"", key);
}

/* SDNQ's own loader prefers this copy of the settings, and transformers ignores it. */
static bool check_copy(const SdnqConfig *config)
{
    static const char file[] = "quantization_config.json";
    static const char *const deciding[] = {"weights_dtype", "modules_dtype_dict",  "modules_quant_config",
                                           "use_hadamard",  "hadamard_group_size", "sdnq_version"};
    const Quantized *quantized = config->quantized;
    const Folder *folder = quantized->model->folder;
    if (!folder_has(folder, file))
        return true;
    const json_t *copy = folder_json(folder, file, config->scratch, quantized->err);
    if (!copy)
        return false;
    for (size_t i = 0; i < COUNT_OF(deciding); i++) {
        const json_t *declared = json_member(quantized->settings, deciding[i]);
        const json_t *copied = json_member(copy, deciding[i]);
        const bool is_off = !copied || json_is_false(copied) || (json_is_object(copied) && !json_object_size(copied));
        const bool differs = declared ? copied && !json_equal(declared, copied) : !is_off;
        if (differs)
            return fail_file(quantized->err, ERROR_DAMAGED, "%s/%s: its \"%s\" is not that of %s; expected a copy",
                             folder->path, file, deciding[i], quantized->file);
    }
    return true;
}

static bool read_settings(SdnqConfig *config)
{
    const json_t *settings = config->quantized->settings;
    config->version = parse_version(json_string_value(json_member(settings, "sdnq_version")));
    if (!json_get_bool_or(settings, "quant_conv", false, &config->has_convolutions, config->quantized->err))
        return false;
    if (!read_list(config, settings, "modules_to_not_convert", &config->skipped))
        return false;
    return read_map(config, "modules_dtype_dict", read_types) &&
           read_map(config, "modules_quant_config", read_overrides);
}

bool sdnq_read_config(SdnqConfig *config)
{
    if (!read_settings(config))
        return quantized_blame_settings(config->quantized);
    return check_copy(config);
}

/* The settings in force for one module. */
typedef struct {
    const json_t *top, *own;
    Error *err;
} Scope;

/* A module's own setting overrides the top level, even if it is null. */
static const json_t *holder_of(const Scope *scope, const char *key)
{
    return json_object_get(scope->own, key) ? scope->own : scope->top;
}

static bool read_flag(const Scope *scope, const char *key, bool *flag)
{
    return json_get_bool_or(holder_of(scope, key), key, false, flag, scope->err);
}

static bool refuse_flag(const Scope *scope, const char *key, const char *expected)
{
    bool flag;
    if (!read_flag(scope, key, &flag))
        return false;
    return !flag || json_unsupported(holder_of(scope, key), key, expected, scope->err);
}

static bool refuse_unread(const SdnqConfig *config, const Scope *scope)
{
    static const char *const second_levels[] = {"scale_dtype", "zero_point_dtype"};
    for (size_t i = 0; i < COUNT_OF(second_levels); i++) {
        const char *key = second_levels[i];
        if (!settings_expect_word(holder_of(scope, key), key, (const char *const[]){"none", NULL}, scope->err))
            return false;
    }
    if (!refuse_flag(scope, "use_codebook", "false"))
        return false;
    return !config->has_convolutions ||
           refuse_flag(scope, "use_quantized_matmul_conv", "false, since it loses the shapes of convolutions");
}

static bool read_type(const SdnqConfig *config, const Scope *scope, const char *name, SdnqType *type)
{
    const char *usual = json_get_string(holder_of(scope, "weights_dtype"), "weights_dtype", scope->err);
    if (!usual)
        return false;
    list_each (const Typed, typed, &config->typed) {
        const char *entry;
        if (!name_list_find(&typed->modules, name, &entry, scope->err))
            return false;
        if (!entry)
            continue;
        if (typed->least_bits && !sdnq_parse_type(usual, type, scope->err))
            return false;
        if (!typed->least_bits || type->bits < typed->least_bits)
            return sdnq_parse_type(typed->type, type, scope->err);
    }
    return sdnq_parse_type(usual, type, scope->err);
}

/* Releases differ in how they round a size that is no power of 2. */
static bool read_longest_run(const Scope *scope, uint64_t *longest_run)
{
    static const char key[] = "hadamard_group_size";
    bool is_rotated;
    int64_t size;
    *longest_run = 0;
    if (!read_flag(scope, "use_hadamard", &is_rotated))
        return false;
    if (!is_rotated)
        return true;
    if (!json_get_int(holder_of(scope, key), key, 1, ROTATION_MAX_RUN, &size, scope->err))
        return false;
    *longest_run = (uint64_t)size;
    return is_power_of_two(*longest_run) || json_unsupported(holder_of(scope, key), key, "a power of 2", scope->err);
}

bool sdnq_read_module(const SdnqConfig *config, const char *name, SdnqModule *module)
{
    Scope scope = {.top = config->quantized->settings, .err = config->quantized->err};
    const char *entry;
    if (!name_list_find(&config->overrides, name, &entry, scope.err))
        return false;
    if (entry)
        scope.own = json_member(json_member(scope.top, "modules_quant_config"), entry);
    module->may_have_groups = json_integer_value(json_member(holder_of(&scope, "group_size"), "group_size")) >= 0;
    if (!refuse_unread(config, &scope))
        return false;
    if (!read_type(config, &scope, name, &module->type))
        return false;
    return read_longest_run(&scope, &module->longest_run) &&
           read_flag(&scope, "use_quantized_matmul", &module->may_be_transposed);
}
