#include "checkpoint/adapters/peft_targets.h"

#include <strings.h>

/* A setting is a list of names, or one regular expression. One that qfs cannot match leaves the set empty. */
static bool read_modules(Merge *merge, const char *key, PatternSet *set)
{
    const json_t *setting = json_member(merge->settings, key);
    if (json_is_string(setting)) {
        Error problem;
        if (pattern_set_add(set, json_string_value(setting), PATTERN_WHOLE, setting, merge->scratch, &problem))
            return true;
        return error_is_lasting(&problem, merge->err);
    }
    return merge_read_names(merge, merge->settings, key, set);
}

static bool add_layer(Merge *merge, const json_t *layer, PatternSet *layers)
{
    if (!json_is_integer(layer))
        return json_unexpected(merge->settings, "layers_to_transform", "numbers of layers", merge->err);
    const char *name = arena_printf(merge->scratch, merge->err, "%" JSON_INTEGER_FORMAT, json_integer_value(layer));
    return name && pattern_set_add(layers, name, PATTERN_NAME, layer, merge->scratch, merge->err);
}

/* PEFT applies layers_to_transform only to a list of targets. */
static bool read_layers(Merge *merge, const json_t *modules, PeftTargets *targets)
{
    const json_t *layers = json_member(merge->settings, "layers_to_transform");
    if (!layers || !json_is_array(modules))
        return true;
    if (!json_is_array(layers) && !add_layer(merge, layers, &targets->layers))
        return false;
    for (size_t i = 0; i < json_array_size(layers); i++) {
        if (!add_layer(merge, json_array_get(layers, i), &targets->layers))
            return false;
    }
    pattern_set_finish(&targets->layers);
    for (size_t i = 0; i < json_array_size(modules); i++) {
        const char *name = json_string_value(json_array_get(modules, i));
        if (!names_put(&targets->full_paths, merge->scratch, name, name, merge->err))
            return false;
    }
    return true;
}

bool peft_read_targets(Merge *merge, PeftTargets *targets)
{
    const json_t *config = merge->settings;
    const json_t *modules = json_member(config, "target_modules");
    const bool is_all_linear = json_is_string(modules) && !strcasecmp(json_string_value(modules), "all-linear");
    if (!is_all_linear && !read_modules(merge, "target_modules", &targets->targeted))
        return false;
    targets->are_known = json_is_array(modules) || targets->targeted.patterns.count;
    if (!read_modules(merge, "exclude_modules", &targets->excluded))
        return false;
    if (json_is_array(json_member(config, "modules_to_save")) &&
        !merge_read_names(merge, config, "modules_to_save", &targets->saved))
        return false;
    return read_layers(merge, modules, targets);
}

/* The setting that leaves the module out, or NULL. */
static const char *find_objection(const PeftTargets *targets, const char *path)
{
    if (pattern_set_find(&targets->excluded, path))
        return "exclude_modules";
    if (pattern_set_has_part_of(&targets->saved, path))
        return "modules_to_save";
    if (targets->are_known && !pattern_set_find(&targets->targeted, path))
        return "target_modules";
    /* Versions of PEFT differ on which number in a path is the layer's, so any of them will do. */
    const bool is_in_layers = !targets->layers.patterns.count || pattern_set_has_part_of(&targets->layers, path);
    if (is_in_layers || names_get(&targets->full_paths, path))
        return NULL;
    return "layers_to_transform";
}

bool peft_check_target(Merge *merge, const PeftTargets *targets, const char *path)
{
    const char *setting = find_objection(targets, path);
    if (!setting)
        return true;
    return fail(merge->err,
                "it has factors for %s, which \"%s\" in adapter_config.json leaves out, so PEFT would ignore them; is "
                "the config of another run?",
                path, setting);
}
