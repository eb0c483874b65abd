#include "checkpoint/gguf/formula_value.h"

#include <math.h>
#include <string.h>

Value value_boolean(bool is_true)
{
    return (Value){.kind = VALUE_BOOLEAN, .number = is_true};
}

Value value_integer(int64_t number)
{
    return (Value){.kind = VALUE_INTEGER, .number = (double)number};
}

bool value_is_true(const Value *value)
{
    if (value->kind == VALUE_JSON)
        return !json_is_null(value->json);
    return value->number != 0 || value->tensor;
}

Value value_from_json(json_t *json)
{
    if (json_is_number(json))
        return (Value){.kind = json_is_integer(json) ? VALUE_INTEGER : VALUE_REAL, .number = json_number_value(json)};
    if (json_is_boolean(json))
        return value_boolean(json_is_true(json));
    return (Value){.kind = json ? VALUE_JSON : VALUE_NONE, .json = json};
}

json_t *value_to_json(const Value *value)
{
    if (value->kind == VALUE_BOOLEAN)
        return json_boolean(value->number != 0);
    if (value->kind == VALUE_INTEGER)
        return json_integer((json_int_t)value->number);
    if (value->kind == VALUE_REAL) {
        const float rounded = (float)value->number;
        return json_real(isfinite(rounded) ? gguf_shortest_decimal(rounded) : value->number);
    }
    return value->kind == VALUE_JSON ? json_incref(value->json) : json_null();
}

bool value_to_integer(const Value *value, const FormulaNode *formula, int64_t low, int64_t high, int64_t *out,
                      Error *err)
{
    if (value->kind != VALUE_INTEGER || value->number < (double)low || value->number > (double)high)
        return fail(err, "the metadata gives %.15g for %.*s; expected an integer from %" PRId64 " to %" PRId64,
                    value->number, formula->length, formula->text, low, high);
    *out = (int64_t)value->number;
    return true;
}

bool call_is(const Call *call, const char *function_name)
{
    return !strcmp(call->formula->function->name, function_name);
}

bool call_integer(const Call *call, unsigned index, int64_t high, int64_t *out)
{
    const FormulaNode *operand = call->formula->operands[index];
    return value_to_integer(&call->arguments[index], operand, 0, high, out, call->translation->err);
}
