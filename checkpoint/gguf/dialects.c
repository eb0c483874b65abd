#include "checkpoint/gguf/dialects.h"

#include <string.h>

#include "architectures/gguf/dialect.h"
#include "base/text.h"
#include "checkpoint/gguf/evaluator.h"

static void remove_settings(Translation *translation, const char *patterns, bool only_zeros)
{
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe(translation->settings, next, key, value)
    {
        const bool is_zero = json_is_number(value) && json_number_value(value) == 0;
        if ((is_zero || !only_zeros) && gguf_matches_any(patterns, key))
            json_object_del(translation->settings, key);
    }
}

static bool rename_settings(Translation *translation, const Renaming *renamings)
{
    json_t *settings = translation->settings;
    for (const Renaming *renaming = renamings; renaming && renaming->stored; renaming++) {
        json_t *value = json_member(settings, renaming->stored);
        if (!value)
            continue;
        const json_t *usual = json_member(settings, renaming->usual);
        if (usual && !json_equal(usual, value))
            return fail(translation->err, "the settings %s and %s differ; expected one value", renaming->stored,
                        renaming->usual);
        if (!json_put(settings, renaming->usual, json_incref(value), translation->err))
            return false;
        json_object_del(settings, renaming->stored);
    }
    return true;
}

static bool write_settings(Translation *translation, const Setting *settings)
{
    for (const Setting *setting = settings; setting && setting->name; setting++) {
        Value value;
        if (!formula_evaluate(translation, setting->formula, &value))
            return false;
        if (value.kind == VALUE_NONE)
            continue;
        if (!json_put(translation->settings, setting->name, value_to_json(&value), translation->err))
            return false;
    }
    return true;
}

static bool put_tensor(Translation *translation, const char *name, const Tensor *tensor)
{
    return names_put(&translation->tensors, translation->scratch, name, tensor, translation->err);
}

/* If the file has both names, one of the two tensors is left over in the end, which withholds the checkpoint. */
static bool rename_tensor(Translation *translation, const Renaming *renamings, const Tensor *tensor)
{
    const char *dot = text_starts_with(tensor->name, "blk.") ? strchr(tensor->name + strlen("blk."), '.') : NULL;
    for (const Renaming *renaming = renamings; dot && renaming && renaming->stored; renaming++) {
        if (strcmp(dot + 1, renaming->stored) != 0)
            continue;
        const char *name = arena_printf(translation->scratch, translation->err, "%.*s.%s", (int)(dot - tensor->name),
                                        tensor->name, renaming->usual);
        if (!name || !put_tensor(translation, tensor->name, NULL))
            return false;
        return put_tensor(translation, name, tensor);
    }
    return true;
}

/* The mapping will not find the tensor, and it will not count as left over. */
static bool drop_tensor(Translation *translation, const Tensor *tensor)
{
    if (!put_tensor(translation, tensor->name, NULL))
        return false;
    return names_put(&translation->taken, translation->scratch, tensor->name, tensor, translation->err);
}

static bool change_tensor(Translation *translation, const GgufDialect *dialect, const Tensor *tensor)
{
    if (gguf_matches_any(dialect->left_out, tensor->name)) {
        if (!translation->first_left_out)
            translation->first_left_out = tensor;
        return drop_tensor(translation, tensor);
    }
    if (!shape_elements(&tensor->shape) && gguf_matches_any(dialect->absent_if_empty, tensor->name))
        return drop_tensor(translation, tensor);
    return rename_tensor(translation, dialect->tensors, tensor);
}

static bool apply_dialect(Translation *translation, const GgufDialect *dialect)
{
    if (dialect->read_as)
        translation->gguf_name = dialect->read_as;
    if (dialect->pretokenizer)
        translation->default_pretokenizer = dialect->pretokenizer;
    remove_settings(translation, dialect->absent_if_empty, true);
    if (!rename_settings(translation, dialect->keys))
        return false;
    list_each (const Tensor, tensor, &translation->file->tensors) {
        if (!change_tensor(translation, dialect, tensor))
            return false;
    }
    if (!write_settings(translation, dialect->settings))
        return false;
    remove_settings(translation, dialect->ignored, false);
    return true;
}

bool gguf_apply_dialects(Translation *translation)
{
    for (const GgufDialect *dialect = gguf_dialects; dialect->gguf_names; dialect++) {
        if (!gguf_matches_any(dialect->gguf_names, translation->gguf_name))
            continue;
        bool applies;
        if (!formula_condition(translation, dialect->when, &applies))
            return false;
        if (applies && !apply_dialect(translation, dialect))
            return false;
    }
    return json_put(translation->facts, "gguf_name", json_string(translation->gguf_name), translation->err);
}

bool gguf_warn_of_left_out(const Translation *translation)
{
    if (!translation->first_left_out)
        return true;
    return model_warn(translation->model, translation->err, "projector_left_out",
                      "checkpoint/: the file's tensors for images, sound or the prediction of further tokens, such as "
                      "%s, are left out",
                      translation->first_left_out->name);
}
