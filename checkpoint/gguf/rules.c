#include "checkpoint/gguf/rules.h"

#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "checkpoint/gguf/evaluator.h"

typedef struct {
    Translation *translation;
    const char *old_prefix, *prefix;
    char module[2 * WORD_BYTES]; /* starts the names of the rules at hand */
} Naming;

static bool add_tensor(const Naming *naming, const char *name, const Tensor *tensor)
{
    Translation *translation = naming->translation;
    Checkpoint *checkpoint = translation->checkpoint;
    Error *err = translation->err;
    const bool is_renamed = text_starts_with(naming->module, naming->old_prefix);
    const char *prefix = is_renamed ? naming->prefix : "";
    const char *suffix = translation->position.suffix;
    const char *module = naming->module + (is_renamed ? strlen(naming->old_prefix) : 0);
    const char *mark = strchr(name, '%');
    if (!strcmp(name, ".")) {
        const char *whole = arena_printf(checkpoint->arena, err, "%s%.*s", prefix, (int)strlen(module) - 1, module);
        return checkpoint_add(checkpoint, whole, tensor, err);
    }
    if (!mark) {
        const char *whole = arena_printf(checkpoint->arena, err, "%s%s%s%s", prefix, module, name, suffix);
        return checkpoint_add(checkpoint, whole, tensor, err);
    }
    const char *before = arena_printf(checkpoint->arena, err, "%s%s%.*s", prefix, module, (int)(mark - name), name);
    const char *after = arena_printf(checkpoint->arena, err, "%s%s", mark + 1, suffix);
    return checkpoint_add_slices(checkpoint, before, after, tensor, err);
}

static bool apply_with_suffix(const Naming *naming, const TensorRule *rule, const char *suffix)
{
    naming->translation->position.suffix = suffix;
    Value value;
    if (!formula_evaluate(naming->translation, rule->formula, &value))
        return false;
    if (!value.tensor || !*rule->name)
        return true;
    return add_tensor(naming, rule->name, value.tensor);
}

static bool apply_rules(const Naming *naming, const Section *section)
{
    bool applies;
    if (!formula_condition(naming->translation, section->when, &applies))
        return false;
    if (!applies)
        return true;
    for (const TensorRule *rule = section->rules; rule->name; rule++) {
        if (!apply_with_suffix(naming, rule, rule->is_parameter ? "" : ".weight"))
            return false;
        bool has_bias = false;
        if (rule->has_bias && !formula_condition(naming->translation, rule->has_bias, &has_bias))
            return false;
        if (has_bias && !apply_with_suffix(naming, rule, ".bias"))
            return false;
    }
    return true;
}

static bool apply_section(Naming *naming, const Section *section)
{
    Translation *translation = naming->translation;
    const Scope *scope = section->scope;
    translation->position = (Position){.stored_prefix = scope->stored_prefix, .layer = -1, .suffix = ""};
    if (!scope->count) {
        snprintf(naming->module, sizeof naming->module, "%s%s", scope->prefix, section->module);
        return apply_rules(naming, section);
    }
    int64_t layers;
    if (!formula_integer(translation, scope->count, 0, MAX_LAYERS, &layers))
        return false;
    int64_t number = 0; /* in the checkpoint, which counts only the layers that the scope includes */
    for (int64_t layer = 0; layer < layers; layer++) {
        const char *stored_prefix =
            arena_printf(translation->scratch, translation->err, "%s%" PRId64 ".", scope->stored_prefix, layer);
        translation->position = (Position){.stored_prefix = stored_prefix, .layer = layer, .suffix = ""};
        snprintf(naming->module, sizeof naming->module, "%s%" PRId64 ".%s", scope->prefix, number, section->module);
        bool is_included;
        if (!stored_prefix || !formula_condition(translation, scope->only, &is_included))
            return false;
        if (!is_included)
            continue;
        if (!apply_rules(naming, section))
            return false;
        number++;
    }
    return true;
}

bool gguf_apply_rules(Translation *translation, const char *old_prefix, const char *prefix)
{
    Naming naming = {.translation = translation, .old_prefix = old_prefix, .prefix = prefix};
    const Section *sections = translation->mapping->sections;
    for (size_t i = 0; i < MAX_SECTIONS && sections[i].scope; i++) {
        if (!apply_section(&naming, &sections[i]))
            return false;
    }
    translation->position = (Position){.stored_prefix = "", .layer = -1, .suffix = ""};
    return true;
}
