/* Evaluates formulas at the translation's position. A translation parses each text once, and keeps the tree under
 * that text, which must therefore last as long as the translation does. */
#pragma once

#include "checkpoint/gguf/formula_value.h"

/* Every function of the language, for formula_parse(). */
extern const Function *const formula_functions[];

bool formula_evaluate(Translation *translation, const char *text, Value *out);
bool formula_integer(Translation *translation, const char *text, int64_t low, int64_t high, int64_t *out);
/* A NULL formula is true. */
bool formula_condition(Translation *translation, const char *text, bool *out);

/* Moves the translation to a layer of the mapping's first stack. The caller restores its position. */
bool formula_enter_layer(Translation *translation, int64_t layer);
