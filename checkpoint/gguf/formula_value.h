/* The values of formulas, and the calls that hand them to functions. */
#pragma once

#include "checkpoint/gguf/formula.h"
#include "checkpoint/gguf/translation.h"

struct Call {
    Translation *translation;
    const FormulaNode *formula;
    Value arguments[MAX_ARGUMENTS]; /* the values of its operands, unless the function is lazy */
};

Value value_boolean(bool is_true);
Value value_integer(int64_t number);
bool value_is_true(const Value *value);
/* NULL gives none. */
Value value_from_json(json_t *json);
/* Returns a new reference, or NULL. A real is rounded as a float, since that is all that the metadata had. */
json_t *value_to_json(const Value *value);
/* Fails, quoting the formula that gave the value, unless it is an integer in the range. */
bool value_to_integer(const Value *value, const FormulaNode *formula, int64_t low, int64_t high, int64_t *out,
                      Error *err);

bool call_is(const Call *call, const char *function_name);
/* Gives an argument that must be an integer from 0 to `high`. */
bool call_integer(const Call *call, unsigned index, int64_t high, int64_t *out);
