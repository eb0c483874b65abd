/* Each function starts with a result of none. One that leaves it so gives its fallback. */
#include "checkpoint/gguf/formula_settings.h"

#include <math.h>

#include "checkpoint/gguf/formula_value.h"
#include "checkpoint/gguf/tokenizer/vocabulary.h"

static bool unexpected(const Call *call, const char *expected)
{
    const Translation *translation = call->translation;
    const char *key = call->formula->name;
    const json_t *metadata = translation->file->metadata;
    return json_unexpected(json_member(metadata, key) ? metadata : translation->settings, key, expected,
                           translation->err);
}

/* A setting may be a list with a number for each layer. Those that are not zero must agree, or the result is none. */
static Value common_value(json_t *setting)
{
    Value common = value_from_json(json_is_array(setting) ? json_array_get(setting, 0) : setting);
    for (size_t i = 1; i < json_array_size(setting); i++) {
        const Value each = value_from_json(json_array_get(setting, i));
        const bool conflicts = each.number != 0 && common.number != 0 && each.number != common.number;
        if (each.kind != common.kind || conflicts)
            return (Value){.kind = VALUE_NONE};
        if (each.number != 0)
            common = each;
    }
    return common;
}

/* count(key[, fallback]) and its siblings take a setting of one kind. */
static bool read_setting(const Call *call, Value *out)
{
    static const struct {
        const char *name, *expected;
        unsigned kind;
        double low, high;
    } kinds[] = {
        {"count", "an integer from 1 to 16777216", VALUE_INTEGER, .low = 1, .high = MAX_SETTING},
        {"whole", "an integer from 0 to 16777216", VALUE_INTEGER, .low = 0, .high = MAX_SETTING},
        {"real", "a positive number", VALUE_REAL, .low = 0x1p-149, .high = HUGE_VAL},
        {"number", "a number", VALUE_REAL, .low = -HUGE_VAL, .high = HUGE_VAL},
        {"flag", "true or false", VALUE_BOOLEAN, .low = 0, .high = 1},
        {"text", "a string", VALUE_JSON},
    };
    __auto_type kind = kinds;
    while (!call_is(call, kind->name))
        kind++;
    json_t *setting = gguf_take_setting(call->translation, call->formula->name);
    if (!setting && call->formula->fallback)
        return true;
    *out = common_value(setting);
    if (kind->kind == VALUE_REAL && out->kind == VALUE_INTEGER)
        out->kind = VALUE_REAL;
    const bool is_in_range = out->number >= kind->low && out->number <= kind->high;
    if (out->kind != kind->kind || !is_in_range || (out->kind == VALUE_JSON && !json_is_string(out->json)))
        return unexpected(call, kind->expected);
    return true;
}

/* item(key[, fallback]) takes this layer's entry in a list, or the value for all layers. */
static bool read_item(const Call *call, Value *out)
{
    json_t *setting = gguf_take_setting(call->translation, call->formula->name);
    if (!setting && call->formula->fallback)
        return true;
    json_t *item = json_is_array(setting) ? json_array_get(setting, call->translation->position.layer) : setting;
    if (json_string_is(item, "-inf"))
        *out = (Value){.kind = VALUE_REAL, .number = -HUGE_VAL};
    else
        *out = value_from_json(item);
    const bool is_in_range = out->number <= MAX_SETTING && (out->number >= 0 || out->kind == VALUE_REAL);
    if (out->kind == VALUE_NONE || out->kind == VALUE_JSON || !is_in_range)
        return unexpected(call, "a number for each layer");
    return true;
}

/* list(key, length[, fallback]) takes that many numbers, which only zeros may follow. */
static bool read_list(const Call *call, Value *out)
{
    Translation *translation = call->translation;
    json_t *setting = gguf_take_setting(translation, call->formula->name);
    if (!setting && call->formula->fallback)
        return true;
    int64_t length;
    if (!call_integer(call, 0, MAX_LAYERS, &length))
        return false;
    *out = value_from_json(json_keep(translation->scratch, json_array(), translation->err));
    if (!out->json)
        return false;
    for (size_t i = 0; i < max_u64(length, json_array_size(setting)); i++) {
        json_t *item = json_array_get(setting, i);
        if (!json_is_number(item) || (i >= (size_t)length && json_number_value(item) != 0))
            return unexpected(call, "another count of numbers");
        if (i < (size_t)length && !json_push(out->json, json_incref(item), translation->err))
            return false;
    }
    return true;
}

/* entry(key, index) takes one integer of a list, which may be larger than a count. */
static bool read_entry(const Call *call, Value *out)
{
    const json_t *setting = gguf_take_setting(call->translation, call->formula->name);
    int64_t index;
    if (!call_integer(call, 0, MAX_LAYERS, &index))
        return false;
    *out = value_from_json(json_array_get(setting, index));
    if (out->kind != VALUE_INTEGER || out->number < 0 || out->number > (double)LIMIT_ELEMENTS)
        return unexpected(call, "a list of sizes");
    return true;
}

/* array(x...) lists its arguments. */
static bool make_array(const Call *call, Value *out)
{
    Translation *translation = call->translation;
    *out = value_from_json(json_keep(translation->scratch, json_array(), translation->err));
    if (!out->json)
        return false;
    for (unsigned i = 0; i < call->formula->count; i++) {
        if (!json_push(out->json, value_to_json(&call->arguments[i]), translation->err))
            return false;
    }
    return true;
}

/* put_first(id, ids) gives a list that starts with the id, and then has the others. `ids` may be one id, or null. */
static bool put_first(const Call *call, Value *out)
{
    Translation *translation = call->translation;
    const Value *first = &call->arguments[0];
    const Value *others = &call->arguments[1];
    *out = value_from_json(json_keep(translation->scratch, json_array(), translation->err));
    if (!out->json || !json_push(out->json, value_to_json(first), translation->err))
        return false;
    const size_t count = others->kind == VALUE_INTEGER ? 1 : json_array_size(others->json);
    for (size_t i = 0; i < count; i++) {
        const Value other = others->kind == VALUE_INTEGER ? *others : value_from_json(json_array_get(others->json, i));
        if (other.number != first->number && !json_push(out->json, value_to_json(&other), translation->err))
            return false;
    }
    return true;
}

/* has_key(key) and is_list(key) ask about the metadata, and is_set(key) about the config. None takes the key. */
static bool ask(const Call *call, Value *out)
{
    const json_t *object = call_is(call, "is_set") ? call->translation->config : call->translation->settings;
    const json_t *value = json_member(object, call->formula->name);
    *out = value_boolean(call_is(call, "is_list") ? json_is_array(value) : value != NULL);
    return true;
}

/* base(key, fallback) and base_rope(key, fallback) read the original's config. */
static bool read_base(const Call *call, Value *out)
{
    const char *key = call->formula->name;
    json_t *value =
        call_is(call, "base") ? gguf_base_setting(call->translation, key) : gguf_base_rope(call->translation, key);
    if (!json_is_null(value))
        *out = value_from_json(value);
    return true;
}

/* token('text') gives that token's id in the language model's vocabulary, or none. */
static bool find_token(const Call *call, Value *out)
{
    const char *text = json_string_value(call->arguments[0].json);
    int64_t id;
    if (!vocabulary_find(call->translation->model->dialect_context, &text, 1, &id, call->translation->err))
        return false;
    if (id >= 0)
        *out = value_integer(id);
    return true;
}

/* sqrt(x) gives an integer if it is exact. */
static bool square_root(const Call *call, Value *out)
{
    const double root = sqrt(call->arguments[0].number);
    *out = (Value){.kind = root == floor(root) ? VALUE_INTEGER : VALUE_REAL, .number = root};
    return true;
}

/* normal_share(x) is the share of a normal distribution that lies below x, to six decimals. */
static bool normal_share(const Call *call, Value *out)
{
    const double x = call->arguments[0].number;
    *out = (Value){.kind = VALUE_REAL, .number = round(erfc(-x / M_SQRT2) / 2 * 1e6) / 1e6};
    return true;
}

const Function formula_setting_functions[] = {
    {"count", read_setting, ARGUMENTS(1, 2), .takes_key = true, .has_fallback = true},
    {"whole", read_setting, ARGUMENTS(1, 2), .takes_key = true, .has_fallback = true},
    {"real", read_setting, ARGUMENTS(1, 2), .takes_key = true, .has_fallback = true},
    {"number", read_setting, ARGUMENTS(1, 2), .takes_key = true, .has_fallback = true},
    {"flag", read_setting, ARGUMENTS(1, 2), .takes_key = true, .has_fallback = true},
    {"text", read_setting, ARGUMENTS(1, 2), .takes_key = true, .has_fallback = true},
    {"item", read_item, ARGUMENTS(1, 2), .takes_key = true, .has_fallback = true},
    {"list", read_list, ARGUMENTS(2, 3), .takes_key = true, .has_fallback = true},
    {"entry", read_entry, ARGUMENTS(2, 2), .takes_key = true},
    {"array", make_array, ARGUMENTS(1, MAX_ARGUMENTS)},
    {"put_first", put_first, ARGUMENTS(2, 2)},
    {"has_key", ask, ARGUMENTS(1, 1), .takes_key = true},
    {"is_list", ask, ARGUMENTS(1, 1), .takes_key = true},
    {"is_set", ask, ARGUMENTS(1, 1), .takes_key = true},
    {"base", read_base, ARGUMENTS(2, 2), .takes_key = true, .has_fallback = true},
    {"base_rope", read_base, ARGUMENTS(2, 2), .takes_key = true, .has_fallback = true},
    {"token", find_token, ARGUMENTS(1, 1), .ends_with_text = true},
    {"sqrt", square_root, ARGUMENTS(1, 1)},
    {"normal_share", normal_share, ARGUMENTS(1, 1)},
    {0},
};
