/* The functions of formulas that read settings, or go over the layers. */
#include <math.h>
#include <string.h>

#include "base/scope.h"
#include "checkpoint/gguf/formula.h"
#include "checkpoint/gguf/tokenizer/vocabulary.h"

static bool argument(const Call *call, unsigned index, Value *out)
{
    return formula_evaluate(call->translation, call->arguments[index], out);
}

static bool keep(const Call *call, json_t *json, Value *out)
{
    *out = (Value){VALUE_JSON, .json = json_keep(call->translation->scratch, json, call->translation->err)};
    return out->json;
}

static bool unexpected(const Call *call, const char *expected)
{
    const Translation *translation = call->translation;
    const Word key = call_word(call, 0);
    const json_t *metadata = translation->file->metadata;
    return json_unexpected(json_member(metadata, key.text) ? metadata : translation->settings, key.text, expected,
                           translation->err);
}

/* Of a list with a number for each layer, the one that all have but those with 0. */
static Value common_value(json_t *setting)
{
    Value common = value_from_json(json_is_array(setting) ? json_array_get(setting, 0) : setting);
    for (size_t i = 1; i < json_array_size(setting); i++) {
        const Value each = value_from_json(json_array_get(setting, i));
        if (each.kind != common.kind || (each.number != 0 && common.number != 0 && each.number != common.number))
            return (Value){VALUE_NONE};
        common = each.number != 0 ? each : common;
    }
    return common;
}

/* KIND(key), or KIND(key, what to take if it is absent). */
static bool read_setting(const Call *call, Value *out)
{
    static const struct {
        const char *name, *expected;
        unsigned kind;
        double low, high;
    } kinds[] = {
        {"count", "an integer from 1 to 16777216", VALUE_INTEGER, 1, MAX_SETTING},
        {"whole", "an integer from 0 to 16777216", VALUE_INTEGER, 0, MAX_SETTING},
        {"real", "a positive number", VALUE_REAL, 0x1p-149, HUGE_VAL},
        {"number", "a number", VALUE_REAL, -HUGE_VAL, HUGE_VAL},
        {"flag", "true or false", VALUE_BOOLEAN, 0, 1},
        {"text", "a string", VALUE_JSON, 0, 0},
    };
    __auto_type kind = kinds;
    while (strcmp(kind->name, call->name))
        kind++;
    json_t *setting = gguf_take_setting(call->translation, call_word(call, 0).text);
    if (!setting && call->count > 1)
        return argument(call, 1, out);
    *out = common_value(setting);
    if (kind->kind == VALUE_REAL && out->kind == VALUE_INTEGER)
        out->kind = VALUE_REAL;
    return (out->kind == kind->kind && out->number >= kind->low && out->number <= kind->high &&
            (out->kind != VALUE_JSON || json_is_string(out->json))) ||
           unexpected(call, kind->expected);
}

/* item(key[, fallback]): this layer's entry in a list, or the value for all layers. */
static bool read_item(const Call *call, Value *out)
{
    json_t *setting = gguf_take_setting(call->translation, call_word(call, 0).text);
    if (!setting && call->count > 1)
        return argument(call, 1, out);
    json_t *item = json_is_array(setting) ? json_array_get(setting, call->translation->position.layer) : setting;
    *out = json_string_is(item, "-inf") ? (Value){VALUE_REAL, -HUGE_VAL} : value_from_json(item);
    return (out->kind != VALUE_NONE && out->kind != VALUE_JSON && out->number <= MAX_SETTING &&
            (out->number >= 0 || out->kind == VALUE_REAL)) ||
           unexpected(call, "a number for each layer");
}

/* list(key, length[, fallback]): that many numbers, which only zeros may follow. */
static bool read_list(const Call *call, Value *out)
{
    json_t *setting = gguf_take_setting(call->translation, call_word(call, 0).text);
    if (!setting && call->count > 2)
        return argument(call, 2, out);
    int64_t length;
    if (!formula_integer(call->translation, call->arguments[1], 0, MAX_LAYERS, &length) ||
        !keep(call, json_array(), out))
        return false;
    for (size_t i = 0; i < max_u64(length, json_array_size(setting)); i++) {
        json_t *item = json_array_get(setting, i);
        if (!json_is_number(item) || (i >= (size_t)length && json_number_value(item) != 0))
            return unexpected(call, "another count of numbers");
        if (i < (size_t)length && !json_push(out->json, json_incref(item), call->translation->err))
            return false;
    }
    return true;
}

/* has_key(key) and is_list(key) ask about the metadata, and is_set(key) about the config. None takes the key. */
static bool ask(const Call *call, Value *out)
{
    const Translation *translation = call->translation;
    const json_t *value = json_member(strcmp(call->name, "is_set") ? translation->settings : translation->config,
                                      call_word(call, 0).text);
    *out = (Value){VALUE_BOOLEAN, strcmp(call->name, "is_list") ? value != NULL : json_is_array(value)};
    return true;
}

/* base(key, fallback) and base_rope(key, fallback): from the original's config. */
static bool read_base(const Call *call, Value *out)
{
    const Word key = call_word(call, 0);
    json_t *value = strcmp(call->name, "base") ? gguf_base_rope(call->translation, key.text)
                                               : json_member(call->translation->base, key.text);
    *out = value_from_json(value);
    return value || argument(call, 1, out);
}

/* token('text'): its id in the language model's vocabulary, or none. */
static bool find_token(const Call *call, Value *out)
{
    int64_t id;
    if (!argument(call, 0, out) ||
        !vocabulary_find(call->translation->model->dialect_context, &(const char *){json_string_value(out->json)}, 1,
                         &id, call->translation->err))
        return false;
    *out = id < 0 ? (Value){VALUE_NONE} : (Value){VALUE_INTEGER, (double)id};
    return true;
}

/* each(x) lists x for every layer, and where(x) the layers in which it is true. */
static bool list_layers(const Call *call, Value *out)
{
    Translation *translation = call->translation;
    const Position outside = translation->position;
    const bool lists_values = !strcmp(call->name, "each");
    int64_t layers;
    if (!formula_integer(translation, "layers", 1, MAX_LAYERS, &layers) || !keep(call, json_array(), out))
        return false;
    for (int64_t layer = 0; layer < layers; layer++) {
        Value value;
        if (!formula_enter_layer(translation, layer) || !argument(call, 0, &value) ||
            ((lists_values || value_is_true(&value)) &&
             !json_push(out->json, lists_values ? value_to_json(&value) : json_integer(layer), translation->err)))
            return false;
    }
    translation->position = outside;
    return true;
}

/* first(condition, x[, fallback]): x in the first layer that meets the condition. any(condition): if one does. */
static bool search_layers(const Call *call, Value *out)
{
    Translation *translation = call->translation;
    const Position outside = translation->position;
    int64_t layers;
    bool is_found = false;
    if (!formula_integer(translation, "layers", 1, MAX_LAYERS, &layers))
        return false;
    for (int64_t layer = 0; layer < layers && !is_found; layer++) {
        if (!formula_enter_layer(translation, layer) || !formula_condition(translation, call->arguments[0], &is_found))
            return false;
    }
    *out = (Value){call->count == 1 ? VALUE_BOOLEAN : VALUE_NONE, is_found};
    if (is_found && call->count > 1 && !argument(call, 1, out))
        return false;
    translation->position = outside;
    return is_found || call->count < 3 || argument(call, 2, out);
}

/* need(condition, 'what was expected') fails unless it holds; doubt(condition, 'warning') warns if it does. Both
 * show the settings that the condition read. */
static bool check(const Call *call, Value *out)
{
    Translation *translation = call->translation;
    const bool is_needed = !strcmp(call->name, "need");
    AUTO_JSON json_t *witnesses = translation->witnesses = json_object();
    bool holds;
    const bool is_evaluated = formula_condition(translation, call->arguments[0], &holds);
    translation->witnesses = NULL;
    *out = (Value){VALUE_NONE};
    if (!is_evaluated || holds == is_needed)
        return is_evaluated;
    AUTO_FREE char *found =
        witnesses ? json_write(witnesses, 0, translation->err) : as_null(fail_memory(translation->err));
    Value text;
    if (!found || !argument(call, 1, &text))
        return false;
    const bool has_found = json_object_size(witnesses);
    if (is_needed)
        return fail(translation->err, "the metadata has %s; expected %s", found, json_string_value(text.json));
    return model_warn(translation->model, translation->err, "doubtful_config", "checkpoint/: %s%s%s",
                      has_found ? found : "", has_found ? ": " : "", json_string_value(text.json));
}

/* sqrt(x); and normal_share(x), the share of a normal distribution that lies below x. */
static bool calculate(const Call *call, Value *out)
{
    if (!argument(call, 0, out))
        return false;
    const bool is_root = !strcmp(call->name, "sqrt");
    const double result = is_root ? sqrt(out->number) : round(erfc(-out->number / M_SQRT2) / 2 * 1e6) / 1e6;
    *out = (Value){is_root && result == floor(result) ? VALUE_INTEGER : VALUE_REAL, result};
    return true;
}

const Function formula_setting_functions[] = {
    {"count", read_setting},
    {"whole", read_setting},
    {"real", read_setting},
    {"number", read_setting},
    {"flag", read_setting},
    {"text", read_setting},
    {"item", read_item},
    {"list", read_list},
    {"has_key", ask},
    {"is_list", ask},
    {"is_set", ask},
    {"base", read_base},
    {"base_rope", read_base},
    {"token", find_token},
    {"each", list_layers},
    {"where", list_layers},
    {"first", search_layers},
    {"any", search_layers},
    {"need", check},
    {"doubt", check},
    {"sqrt", calculate},
    {"normal_share", calculate},
    {0},
};
