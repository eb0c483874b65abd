#include "checkpoint/gguf/formula.h"

#include <assert.h>
#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

typedef struct {
    Translation *translation;
    const char *at;
    bool is_skipping; /* an operand whose value does not count */
} Parser;

static bool parse_choice(Parser *parser, Value *out);

bool value_is_true(const Value *value)
{
    return value->kind == VALUE_JSON ? !json_is_null(value->json) : value->number != 0 || value->tensor;
}

Value value_from_json(json_t *json)
{
    if (json_is_number(json))
        return (Value){json_is_integer(json) ? VALUE_INTEGER : VALUE_REAL, json_number_value(json)};
    if (json_is_boolean(json))
        return (Value){VALUE_BOOLEAN, json_is_true(json)};
    return (Value){json ? VALUE_JSON : VALUE_NONE, .json = json};
}

json_t *value_to_json(const Value *value)
{
    const bool is_float = isfinite((float)value->number);
    return value->kind == VALUE_BOOLEAN   ? json_boolean(value->number != 0)
           : value->kind == VALUE_INTEGER ? json_integer((json_int_t)value->number)
           : value->kind == VALUE_REAL
               ? json_real(is_float ? gguf_shortest_decimal((float)value->number) : value->number)
           : value->kind == VALUE_JSON ? json_incref(value->json)
                                       : json_null();
}

static bool accept(Parser *parser, const char *token)
{
    parser->at += *parser->at == ' ';
    if (*parser->at != *token || !text_starts_with(parser->at, token))
        return false;
    parser->at += strlen(token);
    return true;
}

/* Past the argument that starts here. */
static const char *skip_argument(const char *at)
{
    for (int depth = 0; *at && (depth || !strchr(",)]", *at)); at++) {
        if (*at == '\'')
            at = strchr(at + 1, '\'');
        depth += (*at == '(' || *at == '[') - (*at == ')' || *at == ']');
    }
    return at;
}

Word call_word(const Call *call, unsigned index)
{
    Word word;
    const char *text = call->arguments[index];
    snprintf(word.text, sizeof word.text, "%.*s", (int)strcspn(text, ",)"), text);
    return word;
}

static const Function *find_function(const Function *function, const char *name)
{
    while (function->name && strcmp(function->name, name))
        function++;
    return function->name ? function : NULL;
}

static bool parse_call(Parser *parser, const char *name, Value *out)
{
    Call call = {parser->translation, name};
    const bool is_tensor = *parser->at == '[';
    do {
        assert(call.count < MAX_ARGUMENTS);
        call.arguments[call.count++] = parser->at + 1 + (parser->at[1] == ' ');
        parser->at = skip_argument(parser->at + 1);
    } while (*parser->at == ',');
    assert(*parser->at == (is_tensor ? ']' : ')'));
    parser->at++;
    if (parser->is_skipping || is_tensor)
        return parser->is_skipping || formula_take_tensor(&call, out);
    const Function *function = find_function(formula_setting_functions, name);
    function = function ? function : find_function(formula_tensor_functions, name);
    assert(function);
    return function->run(&call, out);
}

static bool look_up(Translation *translation, const char *name, Value *out)
{
    static const struct {
        const char *name;
        Value value;
    } constants[] = {{"none", {VALUE_NONE}}, {"true", {VALUE_BOOLEAN, 1}}, {"false", {VALUE_BOOLEAN, 0}}};
    for (size_t i = 0; i < COUNT_OF(constants); i++) {
        if (!strcmp(name, constants[i].name))
            return *out = constants[i].value, true;
    }
    if (!strcmp(name, "layer"))
        return *out = (Value){VALUE_INTEGER, (double)translation->position.layer}, true;
    json_t *known = !strcmp(name, "null") ? json_null() : json_object_get(translation->config, name);
    known = known ? known : json_object_get(translation->facts, name);
    if (known)
        return *out = value_from_json(known), true;
    const Setting *definition = names_get(&translation->definitions, name);
    return definition ? formula_evaluate(translation, definition->formula, out)
                      : fail(translation->err, "the metadata does not give %s", name);
}

static bool parse_atom(Parser *parser, Value *out)
{
    *out = (Value){VALUE_NONE};
    if (accept(parser, "!")) {
        const bool is_parsed = parse_atom(parser, out);
        *out = (Value){VALUE_BOOLEAN, !value_is_true(out)};
        return is_parsed;
    }
    if (accept(parser, "("))
        return parse_choice(parser, out) && accept(parser, ")");
    const char *start = parser->at;
    if (*start == '\'') {
        parser->at = strchr(start + 1, '\'') + 1;
        *out = (Value){VALUE_JSON};
        return parser->is_skipping ||
               (out->json = json_keep(parser->translation->scratch, json_stringn(start + 1, parser->at - start - 2),
                                      parser->translation->err));
    }
    while (isalnum((unsigned char)*parser->at) || *parser->at == '_' || *parser->at == '.')
        parser->at++;
    char name[WORD_BYTES] = {0};
    assert(parser->at > start && parser->at - start < WORD_BYTES);
    memcpy(name, start, parser->at - start);
    if (isdigit((unsigned char)*name)) {
        /* Not strtod(), which follows the caller's locale. */
        const char *dot = strchr(name, '.');
        const double fraction = dot ? (double)strtol(dot + 1, NULL, 10) / pow(10, (double)strlen(dot + 1)) : 0;
        *out = (Value){dot ? VALUE_REAL : VALUE_INTEGER, (double)strtol(name, NULL, 10) + fraction};
        return true;
    }
    if (*parser->at == '(' || *parser->at == '[')
        return parse_call(parser, name, out);
    return parser->is_skipping || look_up(parser->translation, name, out);
}

static bool is_number(const Value *value)
{
    return value->kind >= VALUE_BOOLEAN && value->kind <= VALUE_REAL;
}

static bool calculate(const char *sign, const Value *right, Value *left)
{
    const double a = left->number, b = right->number;
    if (*sign == '=' || *sign == '!') {
        const bool is_equal = is_number(left) ? is_number(right) && a == b : json_equal(left->json, right->json);
        *left = (Value){VALUE_BOOLEAN, is_equal == (*sign == '=')};
        return true;
    }
    if (!is_number(left) || !is_number(right))
        return false;
    if (*sign == '<' || *sign == '>') {
        *left = (Value){VALUE_BOOLEAN, a == b ? sign[1] == '=' : (a < b) == (*sign == '<')};
        return true;
    }
    const double result = *sign == '+'   ? a + b
                          : *sign == '-' ? a - b
                          : *sign == '*' ? a * b
                          : *sign == '/' ? a / b
                                         : fmod(a, b);
    const bool is_real = left->kind == VALUE_REAL || right->kind == VALUE_REAL || result != floor(result);
    *left = (Value){is_real ? VALUE_REAL : VALUE_INTEGER, result};
    return fabs(result) < 0x1p53;
}

/* From the loosest to the tightest. */
static const char *const signs[][7] = {{"||"}, {"&&"}, {"==", "!=", "<=", ">=", "<", ">"}, {"+", "-"}, {"*", "/", "%"}};
enum { LEVEL_OR, LEVEL_AND };

static bool parse_level(Parser *parser, size_t level, Value *out)
{
    if (level == COUNT_OF(signs))
        return parse_atom(parser, out);
    const char *start = parser->at;
    const bool was_skipping = parser->is_skipping;
    if (!parse_level(parser, level + 1, out))
        return false;
    for (;;) {
        const char *const *sign = signs[level];
        while (*sign && !accept(parser, *sign))
            sign++;
        if (!*sign)
            return true;
        parser->is_skipping |= level <= LEVEL_AND && value_is_true(out) == (level == LEVEL_OR);
        Value right;
        if (!parse_level(parser, level + 1, &right))
            return false;
        if (!parser->is_skipping && level <= LEVEL_AND)
            *out = right;
        else if (!parser->is_skipping && !calculate(*sign, &right, out))
            return fail(parser->translation->err, "the metadata gives no number for %.*s", (int)(parser->at - start),
                        start);
        parser->is_skipping = was_skipping;
    }
}

static bool parse_choice(Parser *parser, Value *out)
{
    if (!parse_level(parser, 0, out))
        return false;
    if (!accept(parser, "?"))
        return true;
    const bool was_skipping = parser->is_skipping, is_first = value_is_true(out);
    Value first, second;
    parser->is_skipping = was_skipping || !is_first;
    if (!parse_choice(parser, &first) || !accept(parser, ":"))
        return false;
    parser->is_skipping = was_skipping || is_first;
    if (!parse_choice(parser, &second))
        return false;
    parser->is_skipping = was_skipping;
    *out = is_first ? first : second;
    return true;
}

bool formula_evaluate(Translation *translation, const char *formula, Value *out)
{
    Parser parser = {translation, formula};
    const bool is_evaluated = parse_choice(&parser, out);
    assert(!is_evaluated || strchr(",)]", *parser.at));
    return is_evaluated;
}

bool formula_integer(Translation *translation, const char *formula, int64_t low, int64_t high, int64_t *out)
{
    Value value;
    if (!formula_evaluate(translation, formula, &value))
        return false;
    if (value.kind != VALUE_INTEGER || value.number < (double)low || value.number > (double)high)
        return fail(translation->err,
                    "the metadata gives %.15g for %.*s; expected an integer from %" PRId64 " to %" PRId64, value.number,
                    (int)(skip_argument(formula) - formula), formula, low, high);
    *out = (int64_t)value.number;
    return true;
}

bool formula_condition(Translation *translation, const char *formula, bool *out)
{
    Value value = {VALUE_BOOLEAN, 1};
    const bool is_evaluated = !formula || formula_evaluate(translation, formula, &value);
    *out = is_evaluated && value_is_true(&value);
    return is_evaluated;
}

bool formula_enter_layer(Translation *translation, int64_t layer)
{
    Position *position = &translation->position;
    if (!translation->layer_prefixes[layer]) {
        Value prefix;
        if (!formula_evaluate(translation, "layer_prefix", &prefix))
            return false;
        translation->layer_prefixes[layer] = arena_printf(translation->scratch, translation->err, "%s%" PRId64 ".",
                                                          json_string_value(prefix.json), layer);
    }
    position->layer = layer;
    return (position->stored_prefix = translation->layer_prefixes[layer]);
}
