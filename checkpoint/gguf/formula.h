/* Parses the formulas of architectures/gguf/ into trees. docs/architecture.md describes the language.
 * Formulas are qfs's own text: a model supplies only the values that they read. */
#pragma once

#include "base/json.h"
#include "tensor/tensor.h"

enum { MAX_ARGUMENTS = 8, MAX_FORMULA_NAME = 63 };
/* Numbers are kept as doubles, which hold every integer below this. */
#define EXACT_INTEGER_LIMIT 0x1p53

typedef struct {
    enum { VALUE_NONE, VALUE_BOOLEAN, VALUE_INTEGER, VALUE_REAL, VALUE_JSON, VALUE_TENSOR } kind;
    double number;
    json_t *json; /* borrowed */
    const Tensor *tensor;
} Value;

typedef struct Call Call;

/* A function that formulas can call. A table of them ends with an empty one. */
typedef struct {
    const char *name;
    bool (*run)(const Call *call, Value *out);
    unsigned min_arguments, max_arguments;
    bool takes_key;      /* the first argument is no formula, but the bare name of a key or a tensor */
    bool has_fallback;   /* the last possible argument is evaluated only if there is no other result */
    bool ends_with_text; /* the last argument must be 'text' */
    bool is_lazy;        /* it evaluates its own arguments */
} Function;
#define ARGUMENTS(min, max) .min_arguments = (min), .max_arguments = (max)

typedef enum {
    FORMULA_CONSTANT,   /* 1e6, 'text', true, false, null, none */
    FORMULA_NAME,       /* hidden */
    FORMULA_TENSOR,     /* attn_q[a, b] */
    FORMULA_CALL,       /* join(a, b, c) */
    FORMULA_NOT,        /* !a */
    FORMULA_ARITHMETIC, /* a + b, a - b, a * b, a / b, a % b */
    FORMULA_COMPARISON, /* a == b, a != b, a < b, a <= b, a > b, a >= b */
    FORMULA_AND,        /* a && b */
    FORMULA_OR,         /* a || b */
    FORMULA_CHOICE,     /* a ? b : c */
} FormulaKind;

typedef struct FormulaNode {
    FormulaKind kind;
    const char *text; /* `length` bytes of the whole formula, for messages */
    int length;
    Value constant;
    char name[MAX_FORMULA_NAME + 1]; /* the name, the tensor's name, the call's key or the operator's sign */
    const Function *function;
    unsigned count;
    const struct FormulaNode *operands[MAX_ARGUMENTS]; /* a call's key and fallback are not among them */
    const struct FormulaNode *fallback;
} FormulaNode;

/* `tables` ends with NULL. The tree points into the text. An error gives the column, and what was expected there. */
const FormulaNode *formula_parse(const char *text, const Function *const *tables, Arena *arena, Error *err);
