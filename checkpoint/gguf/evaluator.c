/* Walks a formula's tree. Only this file evaluates: the functions of other files get their arguments as values. */
#include "checkpoint/gguf/evaluator.h"

#include <math.h>
#include <string.h>

#include "base/scope.h"
#include "checkpoint/gguf/formula_integers.h"
#include "checkpoint/gguf/formula_settings.h"
#include "checkpoint/gguf/formula_tensors.h"

static bool evaluate(Translation *translation, const FormulaNode *formula, Value *out);

static bool look_up(Translation *translation, const char *name, Value *out)
{
    if (!strcmp(name, "layer")) {
        *out = value_integer(translation->position.layer);
        return true;
    }
    const Tensor *operand = names_get(&translation->operands, name);
    if (operand) {
        *out = (Value){.kind = VALUE_TENSOR, .tensor = operand};
        return true;
    }
    json_t *known = json_object_get(translation->config, name);
    *out = value_from_json(known ? known : json_object_get(translation->facts, name));
    if (out->kind != VALUE_NONE)
        return true;
    const Setting *definition = names_get(&translation->definitions, name);
    if (!definition)
        return fail(translation->err, "the metadata does not give %s", name);
    return formula_evaluate(translation, definition->formula, out);
}

static bool is_number(const Value *value)
{
    return value->kind == VALUE_BOOLEAN || value->kind == VALUE_INTEGER || value->kind == VALUE_REAL;
}

static double calculate(char sign, double a, double b)
{
    switch (sign) {
    case '+':
        return a + b;
    case '-':
        return a - b;
    case '*':
        return a * b;
    case '/':
        return a / b;
    default:
        return fmod(a, b);
    }
}

/* The sign is <, <=, > or >=. */
static bool compare(const char *sign, double a, double b)
{
    if (a == b)
        return sign[1] == '=';
    const bool is_less = a < b;
    return sign[0] == '<' ? is_less : !is_less;
}

/* Fails if the operands do not suit the operator, or if the result is too large to be exact. */
static bool apply_operator(const FormulaNode *formula, const Value *left, const Value *right, Value *out)
{
    const char *sign = formula->name;
    const double a = left->number;
    const double b = right->number;
    if (*sign == '=' || *sign == '!') {
        const bool is_equal = is_number(left) ? is_number(right) && a == b : json_equal(left->json, right->json);
        *out = value_boolean(*sign == '=' ? is_equal : !is_equal);
        return true;
    }
    if (!is_number(left) || !is_number(right))
        return false;
    if (formula->kind == FORMULA_COMPARISON) {
        *out = value_boolean(compare(sign, a, b));
        return true;
    }
    const double result = calculate(*sign, a, b);
    const bool is_real = left->kind == VALUE_REAL || right->kind == VALUE_REAL || result != floor(result);
    *out = (Value){.kind = is_real ? VALUE_REAL : VALUE_INTEGER, .number = result};
    return fabs(result) < EXACT_INTEGER_LIMIT;
}

/* Evaluates the first operand, and then the others only if the result depends on them. */
static bool evaluate_operator(Translation *translation, const FormulaNode *formula, Value *out)
{
    Value left;
    Value right;
    if (!evaluate(translation, formula->operands[0], &left))
        return false;
    const bool is_true = value_is_true(&left);
    if (formula->kind == FORMULA_CHOICE)
        return evaluate(translation, formula->operands[is_true ? 1 : 2], out);
    if (formula->kind == FORMULA_NOT) {
        *out = value_boolean(!is_true);
        return true;
    }
    if (formula->kind == FORMULA_AND || formula->kind == FORMULA_OR) {
        const bool is_decided = formula->kind == FORMULA_OR ? is_true : !is_true;
        *out = left;
        return is_decided || evaluate(translation, formula->operands[1], out);
    }
    if (!evaluate(translation, formula->operands[1], &right))
        return false;
    if (!apply_operator(formula, &left, &right, out))
        return fail(translation->err, "the metadata gives no number for %.*s", formula->length, formula->text);
    return true;
}

static bool evaluate_arguments(Call *call)
{
    for (unsigned i = 0; i < call->formula->count; i++) {
        if (!evaluate(call->translation, call->formula->operands[i], &call->arguments[i]))
            return false;
    }
    return true;
}

static bool evaluate_tensor(Translation *translation, const FormulaNode *formula, Value *out)
{
    Call call = {.translation = translation, .formula = formula};
    if (!evaluate_arguments(&call))
        return false;
    bool is_interleaved;
    if (!formula_take_tensor(&call, out, &is_interleaved))
        return false;
    if (!is_interleaved)
        return true;
    int64_t half_head;
    if (!formula_integer(translation, "head / 2", 1, MAX_HEAD_WIDTH, &half_head))
        return false;
    return formula_deinterleave(&call, out->tensor, half_head, out);
}

static bool evaluate_call(Translation *translation, const FormulaNode *formula, Value *out)
{
    Call call = {.translation = translation, .formula = formula};
    *out = (Value){.kind = VALUE_NONE};
    if (formula->function->is_lazy)
        return formula->function->run(&call, out);
    if (!evaluate_arguments(&call))
        return false;
    if (!formula->function->run(&call, out))
        return false;
    if (out->kind == VALUE_NONE && formula->fallback)
        return evaluate(translation, formula->fallback, out);
    return true;
}

static bool evaluate(Translation *translation, const FormulaNode *formula, Value *out)
{
    switch (formula->kind) {
    case FORMULA_CONSTANT:
        *out = formula->constant;
        return true;
    case FORMULA_NAME:
        return look_up(translation, formula->name, out);
    case FORMULA_TENSOR:
        return evaluate_tensor(translation, formula, out);
    case FORMULA_CALL:
        return evaluate_call(translation, formula, out);
    default:
        return evaluate_operator(translation, formula, out);
    }
}

static bool evaluate_in_layer(Translation *translation, int64_t layer, const FormulaNode *formula, Value *out)
{
    const Position outside = translation->position;
    if (!formula_enter_layer(translation, layer))
        return false;
    const bool is_evaluated = evaluate(translation, formula, out);
    translation->position = outside;
    return is_evaluated;
}

/* each(x) lists x for every layer, and where(x) lists the layers in which x is true. */
static bool list_layers(const Call *call, Value *out)
{
    Translation *translation = call->translation;
    const bool lists_values = call_is(call, "each");
    int64_t layers;
    if (!formula_integer(translation, "layers", 1, MAX_LAYERS, &layers))
        return false;
    *out = value_from_json(json_keep(translation->scratch, json_array(), translation->err));
    if (!out->json)
        return false;
    for (int64_t layer = 0; layer < layers; layer++) {
        Value value;
        if (!evaluate_in_layer(translation, layer, call->formula->operands[0], &value))
            return false;
        if (!lists_values && !value_is_true(&value))
            continue;
        if (!json_push(out->json, lists_values ? value_to_json(&value) : json_integer(layer), translation->err))
            return false;
    }
    return true;
}

/* any(condition) tells whether a layer meets the condition. first(condition, x[, fallback]) gives x in that layer. */
static bool search_layers(const Call *call, Value *out)
{
    Translation *translation = call->translation;
    const FormulaNode *formula = call->formula;
    int64_t layers;
    if (!formula_integer(translation, "layers", 1, MAX_LAYERS, &layers))
        return false;
    const bool is_any = call_is(call, "any");
    for (int64_t layer = 0; layer < layers; layer++) {
        Value condition;
        if (!evaluate_in_layer(translation, layer, formula->operands[0], &condition))
            return false;
        if (value_is_true(&condition)) {
            *out = value_boolean(true);
            return is_any || evaluate_in_layer(translation, layer, formula->operands[1], out);
        }
    }
    if (is_any)
        *out = value_boolean(false);
    return !formula->fallback || evaluate(translation, formula->fallback, out);
}

/* need(condition, 'what was expected') fails unless the condition holds, and doubt(condition, 'warning') warns if it
 * does. Both show the settings that the condition read. */
static bool check(const Call *call, Value *out)
{
    Translation *translation = call->translation;
    Error *err = translation->err;
    AUTO_JSON json_t *settings_read = json_object();
    json_t *outer_settings_read = translation->settings_read;
    translation->settings_read = settings_read;
    Value condition;
    const bool is_evaluated = evaluate(translation, call->formula->operands[0], &condition);
    translation->settings_read = outer_settings_read;
    *out = (Value){.kind = VALUE_NONE};
    const bool is_needed = call_is(call, "need");
    if (!is_evaluated)
        return false;
    const bool passes = is_needed ? value_is_true(&condition) : !value_is_true(&condition);
    if (passes)
        return true;

    if (!settings_read)
        return fail_memory(err);
    AUTO_FREE char *found = json_write(settings_read, 0, err);
    if (!found)
        return false;
    const char *text = json_string_value(call->formula->operands[1]->constant.json);
    if (is_needed)
        return fail(err, "the metadata has %s; expected %s", found, text);
    if (!json_object_size(settings_read))
        return model_warn(translation->model, err, "doubtful_config", "checkpoint/: %s", text);
    return model_warn(translation->model, err, "doubtful_config", "checkpoint/: %s: %s", found, text);
}

static const Function lazy_functions[] = {
    {"each", list_layers, ARGUMENTS(1, 1), .is_lazy = true},
    {"where", list_layers, ARGUMENTS(1, 1), .is_lazy = true},
    {"any", search_layers, ARGUMENTS(1, 1), .is_lazy = true},
    {"first", search_layers, ARGUMENTS(2, 3), .is_lazy = true, .has_fallback = true},
    {"need", check, ARGUMENTS(2, 2), .is_lazy = true, .ends_with_text = true},
    {"doubt", check, ARGUMENTS(2, 2), .is_lazy = true, .ends_with_text = true},
    {0},
};

const Function *const formula_functions[] = {formula_setting_functions, formula_tensor_functions,
                                             formula_integer_functions, lazy_functions, NULL};

static const FormulaNode *parse_once(Translation *translation, const char *text)
{
    const FormulaNode *formula = names_get(&translation->formulas, text);
    if (formula)
        return formula;
    formula = formula_parse(text, formula_functions, translation->scratch, translation->err);
    if (!formula)
        return NULL;
    return names_put(&translation->formulas, translation->scratch, text, formula, translation->err) ? formula : NULL;
}

bool formula_evaluate(Translation *translation, const char *text, Value *out)
{
    const FormulaNode *formula = parse_once(translation, text);
    return formula && evaluate(translation, formula, out);
}

bool formula_integer(Translation *translation, const char *text, int64_t low, int64_t high, int64_t *out)
{
    const FormulaNode *formula = parse_once(translation, text);
    Value value;
    if (!formula || !evaluate(translation, formula, &value))
        return false;
    return value_to_integer(&value, formula, low, high, out, translation->err);
}

bool formula_condition(Translation *translation, const char *text, bool *out)
{
    Value value = value_boolean(true);
    if (text && !formula_evaluate(translation, text, &value))
        return false;
    *out = value_is_true(&value);
    return true;
}

bool formula_enter_layer(Translation *translation, int64_t layer)
{
    if (!translation->layer_prefixes[layer]) {
        Value prefix;
        if (!formula_evaluate(translation, "layer_prefix", &prefix))
            return false;
        translation->layer_prefixes[layer] = arena_printf(translation->scratch, translation->err, "%s%" PRId64 ".",
                                                          json_string_value(prefix.json), layer);
    }
    translation->position.layer = layer;
    translation->position.stored_prefix = translation->layer_prefixes[layer];
    return translation->position.stored_prefix != NULL;
}
