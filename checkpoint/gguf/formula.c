#include "checkpoint/gguf/formula.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"

#define DIGITS "0123456789"
#define NAME_CHARACTERS DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_."

typedef struct {
    const char *text, *at;
    const Function *const *tables;
    Arena *arena;
    Error *err;
} Parser;

static FormulaNode *parse_choice(Parser *parser);

static bool fail_at(const Parser *parser, const char *at, const char *problem)
{
    return fail(parser->err, "column %d of the formula \"%s\": %s", (int)(at - parser->text) + 1, parser->text,
                problem);
}

static const char *skip_spaces(const char *at)
{
    while (*at == ' ')
        at++;
    return at;
}

/* Moves past the token if it comes next. */
static bool accept(Parser *parser, const char *token)
{
    const char *next = skip_spaces(parser->at);
    if (*next != *token || !text_starts_with(next, token))
        return false;
    parser->at = next + strlen(token);
    return true;
}

static bool expect(Parser *parser, const char *token, const char *problem)
{
    return accept(parser, token) || fail_at(parser, skip_spaces(parser->at), problem);
}

static FormulaNode *new_node(const Parser *parser, FormulaKind kind, const char *start)
{
    const FormulaNode node = {.kind = kind, .text = start};
    return arena_copy(parser->arena, &node, sizeof node, parser->err);
}

/* Takes the result of a parse, which may have failed. The node's text grows to cover the operand. */
static bool add_operand(const Parser *parser, FormulaNode *node, const FormulaNode *operand)
{
    if (!operand)
        return false;
    if (node->count == MAX_ARGUMENTS)
        return fail_at(parser, operand->text, "too many arguments");
    node->operands[node->count] = operand;
    node->count++;
    node->length = (int)(parser->at - node->text);
    return true;
}

/* Appends the digits that come next to the number, and returns how many there were. */
static int read_digits(Parser *parser, double *number)
{
    const int count = (int)strspn(parser->at, DIGITS);
    for (int i = 0; i < count; i++)
        *number = *number * 10 + (parser->at[i] - '0');
    parser->at += count;
    return count;
}

/* As in C, a point or an exponent makes a real. strtod() would follow the locale of the program that uses qfs. */
static bool parse_number(Parser *parser, FormulaNode *node)
{
    double digits = 0;
    double exponent = 0;
    const int whole_digits = read_digits(parser, &digits);
    int decimals = 0;
    if (*parser->at == '.') {
        parser->at++;
        decimals = read_digits(parser, &digits);
        if (!decimals)
            return fail_at(parser, node->text, "malformed number");
    }
    if (*parser->at == 'e') {
        const char sign = parser->at[1];
        parser->at += sign == '-' || sign == '+' ? 2 : 1;
        if (!read_digits(parser, &exponent))
            return fail_at(parser, node->text, "malformed number");
        if (sign == '-')
            exponent = -exponent;
    }
    exponent -= decimals;
    const double number = exponent < 0 ? digits / pow(10, -exponent) : digits * pow(10, exponent);
    if (strspn(parser->at, NAME_CHARACTERS) || digits >= EXACT_INTEGER_LIMIT || !isfinite(number))
        return fail_at(parser, node->text, "malformed number");
    const bool is_integer = parser->at == node->text + whole_digits;
    node->constant = (Value){.kind = is_integer ? VALUE_INTEGER : VALUE_REAL, .number = number};
    return true;
}

static bool parse_text(Parser *parser, FormulaNode *node)
{
    const char *start = parser->at + 1;
    const char *end = strchr(start, '\'');
    if (!end)
        return fail_at(parser, parser->at, "text without a closing quote");
    parser->at = end + 1;
    json_t *text = json_keep(parser->arena, json_stringn(start, end - start), parser->err);
    node->constant = (Value){.kind = VALUE_JSON, .json = text};
    return text;
}

/* A tensor's name may start with a slash, which after a value divides. */
static bool read_name(Parser *parser, bool is_key, FormulaNode *node)
{
    const char *start = skip_spaces(parser->at);
    const size_t slashes = *start == '/' ? 1 : 0;
    const size_t length = slashes + strspn(start + slashes, NAME_CHARACTERS);
    if (length == slashes || start[slashes] == '.')
        return fail_at(parser, start, is_key ? "expected a key" : "expected a value");
    if (length > MAX_FORMULA_NAME)
        return fail_at(parser, start, "the name is too long");
    memcpy(node->name, start, length);
    node->name[length] = '\0';
    parser->at = start + length;
    return true;
}

static bool parse_operands(Parser *parser, FormulaNode *node)
{
    do {
        if (!add_operand(parser, node, parse_choice(parser)))
            return false;
    } while (accept(parser, ","));
    return true;
}

static const Function *find_function(const Parser *parser, const char *name)
{
    for (const Function *const *table = parser->tables; *table; table++) {
        for (const Function *function = *table; function->name; function++) {
            if (!strcmp(function->name, name))
                return function;
        }
    }
    return NULL;
}

static bool parse_call(Parser *parser, FormulaNode *node)
{
    const Function *function = find_function(parser, node->name);
    if (!function)
        return fail_at(parser, node->text, "unknown function");
    node->kind = FORMULA_CALL;
    node->function = function;
    if (function->takes_key && !read_name(parser, true, node))
        return false;
    const bool has_operands = !function->takes_key || accept(parser, ",");
    if (has_operands && !parse_operands(parser, node))
        return false;
    if (!expect(parser, ")", "expected , or )"))
        return false;

    const unsigned count = function->takes_key ? node->count + 1 : node->count;
    if (count < function->min_arguments)
        return fail_at(parser, node->text, "too few arguments");
    if (count > function->max_arguments)
        return fail_at(parser, node->text, "too many arguments");
    if (function->ends_with_text && !json_is_string(node->operands[node->count - 1]->constant.json))
        return fail_at(parser, node->operands[node->count - 1]->text, "expected text in quotes");
    if (function->has_fallback && count == function->max_arguments) {
        node->count--;
        node->fallback = node->operands[node->count];
    }
    return true;
}

/* Parses what starts with a name: a call, a tensor, a constant such as `true`, or just that name. */
static bool parse_named(Parser *parser, FormulaNode *node)
{
    if (!read_name(parser, false, node))
        return false;
    if (accept(parser, "("))
        return parse_call(parser, node);
    if (accept(parser, "[")) {
        node->kind = FORMULA_TENSOR;
        return parse_operands(parser, node) && expect(parser, "]", "expected , or ]");
    }
    if (!strcmp(node->name, "true") || !strcmp(node->name, "false"))
        node->constant = (Value){.kind = VALUE_BOOLEAN, .number = node->name[0] == 't'};
    else if (!strcmp(node->name, "null"))
        node->constant = (Value){.kind = VALUE_JSON, .json = json_null()};
    else if (strcmp(node->name, "none") != 0)
        node->kind = FORMULA_NAME;
    return true;
}

static FormulaNode *parse_atom(Parser *parser)
{
    if (accept(parser, "(")) {
        FormulaNode *inner = parse_choice(parser);
        if (!inner || !expect(parser, ")", "expected )"))
            return NULL;
        return inner;
    }
    parser->at = skip_spaces(parser->at);
    FormulaNode *node = new_node(parser, FORMULA_CONSTANT, parser->at);
    if (!node)
        return NULL;
    bool is_parsed;
    if (accept(parser, "!")) {
        node->kind = FORMULA_NOT;
        is_parsed = add_operand(parser, node, parse_atom(parser));
    } else if (*parser->at == '\'') {
        is_parsed = parse_text(parser, node);
    } else if (strspn(parser->at, DIGITS)) {
        is_parsed = parse_number(parser, node);
    } else {
        is_parsed = parse_named(parser, node);
    }
    node->length = (int)(parser->at - node->text);
    return is_parsed ? node : NULL;
}

/* The binary operators, from the loosest to the tightest. Each groups to the left. */
static const struct {
    FormulaKind kind;
    const char *signs[7];
} levels[] = {
    {.kind = FORMULA_OR, .signs = {"||"}},
    {.kind = FORMULA_AND, .signs = {"&&"}},
    {.kind = FORMULA_COMPARISON, .signs = {"==", "!=", "<=", ">=", "<", ">"}},
    {.kind = FORMULA_ARITHMETIC, .signs = {"+", "-"}},
    {.kind = FORMULA_ARITHMETIC, .signs = {"*", "/", "%"}},
};

static FormulaNode *parse_level(Parser *parser, size_t level)
{
    if (level == COUNT_OF(levels))
        return parse_atom(parser);
    const char *start = skip_spaces(parser->at);
    FormulaNode *left = parse_level(parser, level + 1);
    while (left) {
        const char *const *sign = levels[level].signs;
        while (*sign && !accept(parser, *sign))
            sign++;
        if (!*sign)
            return left;
        FormulaNode *node = new_node(parser, levels[level].kind, start);
        if (!node)
            return NULL;
        snprintf(node->name, sizeof node->name, "%s", *sign);
        add_operand(parser, node, left);
        if (!add_operand(parser, node, parse_level(parser, level + 1)))
            return NULL;
        left = node;
    }
    return NULL;
}

static FormulaNode *parse_choice(Parser *parser)
{
    const char *start = skip_spaces(parser->at);
    FormulaNode *condition = parse_level(parser, 0);
    if (!condition || !accept(parser, "?"))
        return condition;
    FormulaNode *node = new_node(parser, FORMULA_CHOICE, start);
    if (!node)
        return NULL;
    add_operand(parser, node, condition);
    if (!add_operand(parser, node, parse_choice(parser)))
        return NULL;
    if (!expect(parser, ":", "expected :"))
        return NULL;
    return add_operand(parser, node, parse_choice(parser)) ? node : NULL;
}

const FormulaNode *formula_parse(const char *text, const Function *const *tables, Arena *arena, Error *err)
{
    Parser parser = {.text = text, .at = text, .tables = tables, .arena = arena, .err = err};
    const FormulaNode *formula = parse_choice(&parser);
    const char *rest = skip_spaces(parser.at);
    if (formula && *rest)
        return as_null(fail_at(&parser, rest, "expected an operator or the end"));
    return formula;
}
