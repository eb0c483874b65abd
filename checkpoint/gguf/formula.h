/* The formulas of architectures/gguf/. They are qfs's own text: a model supplies only the values that they read.
 *
 * A formula has C's ?: || && == != < <= > >= + - * / % ! and parentheses, where || and && give one of their operands
 * and / gives a real unless it is exact. Its atoms are numbers, 'text', true, false, null, none, and:
 *
 *     layer           the number of the layer at hand
 *     NAME            a key of the config so far, a fact of the translation, or a definition
 *     NAME[A, B...]   the stored tensor of that name, which must have that shape
 *     NAME(A, B...)   a function of formula_settings.c or formula_tensors.c, which evaluates the arguments it needs */
#pragma once

#include "checkpoint/gguf/translation.h"

typedef struct {
    enum { VALUE_NONE, VALUE_BOOLEAN, VALUE_INTEGER, VALUE_REAL, VALUE_JSON, VALUE_TENSOR } kind;
    double number;
    json_t *json; /* lasts as long as the translation */
    const Tensor *tensor;
} Value;

bool formula_evaluate(Translation *translation, const char *formula, Value *out);
bool formula_integer(Translation *translation, const char *formula, int64_t low, int64_t high, int64_t *out);
/* A NULL formula is true. */
bool formula_condition(Translation *translation, const char *formula, bool *out);

bool value_is_true(const Value *value);
/* NULL is none. */
Value value_from_json(json_t *json);
/* A new reference, or NULL. A real is rounded as a float, since that is all that the metadata had. */
json_t *value_to_json(const Value *value);

/* Moves the translation to a layer of the mapping's first stack. The caller restores its position. */
bool formula_enter_layer(Translation *translation, int64_t layer);

/* For the functions. Each argument is a formula that ends at a comma or a bracket. */
enum { MAX_ARGUMENTS = 8 };
typedef struct {
    Translation *translation;
    const char *name;
    unsigned count;
    const char *arguments[MAX_ARGUMENTS];
} Call;

typedef struct {
    const char *name;
    bool (*run)(const Call *call, Value *out);
} Function;

/* Each ends with an empty one. */
extern const Function formula_setting_functions[], formula_tensor_functions[];
/* The call's name is the tensor's, and its arguments are the shape. */
bool formula_take_tensor(const Call *call, Value *out);

/* An argument that is no formula, but the name of a key or a tensor. */
typedef struct {
    char text[WORD_BYTES];
} Word;
Word call_word(const Call *call, unsigned index);
