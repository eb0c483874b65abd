/* The formula language, and every formula that is written in it in architectures/. */
#include <setjmp.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "architectures/gguf/dialect.h"
#include "architectures/registry.h"
#include "checkpoint/gguf/evaluator.h"

/* cmocka has a fail() of its own. */
#undef fail
#include <cmocka.h>

static Arena arena;
static Error err;
static unsigned formulas_rejected;
static List trees;
static NameTable defined_names;

static int tear_down(void **state)
{
    (void)state;
    arena_free(&arena);
    formulas_rejected = 0;
    trees = (List){0};
    defined_names = (NameTable){0};
    return 0;
}

/* Prints a bad formula and goes on, so that one run shows them all. */
static void parse(const char *owner, const char *text)
{
    const FormulaNode *tree = formula_parse(text, formula_functions, &arena, &err);
    if (tree) {
        assert_true(list_push(&trees, &arena, tree, &err));
        return;
    }
    print_error("%s: %s\n", owner, err.text);
    formulas_rejected++;
}

static void parse_optional(const char *owner, const char *text)
{
    if (text)
        parse(owner, text);
}

static void define(const char *name)
{
    assert_true(names_put(&defined_names, &arena, name, name, &err));
}

static void parse_settings(const char *owner, const Setting *settings)
{
    for (const Setting *setting = settings; setting && setting->name; setting++) {
        define(setting->name);
        parse(owner, setting->formula);
    }
}

static void parse_section(const char *owner, const Section *section)
{
    parse_optional(owner, section->when);
    parse_optional(owner, section->scope->count);
    parse_optional(owner, section->scope->only);
    for (const TensorRule *rule = section->rules; rule->name; rule++) {
        parse(owner, rule->formula);
        parse_optional(owner, rule->has_bias);
    }
}

static void parse_mapping(const char *owner, const GgufMapping *mapping)
{
    parse_optional(owner, mapping->when);
    for (size_t i = 0; i < MAX_SETTING_LISTS; i++) {
        parse_settings(owner, mapping->definitions[i]);
        parse_settings(owner, mapping->settings[i]);
    }
    for (size_t i = 0; i < MAX_SECTIONS && mapping->sections[i].scope; i++)
        parse_section(owner, &mapping->sections[i]);
    parse_settings(owner, mapping->language.settings);
    parse_settings(owner, mapping->language.preprocessor);
}

static void parse_mlx(const char *owner, const MlxMapping *mapping)
{
    for (size_t i = 0; i < MAX_REWRITE_LISTS && mapping->rewrites[i]; i++) {
        for (const Rewrite *rule = mapping->rewrites[i]; rule->stored[0]; rule++)
            parse_optional(owner, rule->formula);
    }
}

static void parse_registry(void)
{
    parse_settings("common definitions", gguf_definitions);
    parse_settings("YaRN", gguf_yarn_settings);
    for (const GgufDialect *dialect = gguf_dialects; dialect->gguf_names; dialect++) {
        parse_optional(dialect->gguf_names, dialect->when);
        parse_settings(dialect->gguf_names, dialect->settings);
    }
    for (size_t row = 0; row < architecture_count; row++) {
        for (size_t i = 0; i < MAX_GGUF_MAPPINGS && architectures[row].gguf[i]; i++)
            parse_mapping(architectures[row].model_type, architectures[row].gguf[i]);
        if (architectures[row].onnx_genai)
            parse_mapping(architectures[row].model_type, architectures[row].onnx_genai);
        if (architectures[row].mlx)
            parse_mlx(architectures[row].model_type, architectures[row].mlx);
    }
}

static void every_mapping_parses(void **state)
{
    (void)state;
    parse_registry();
    assert_int_equal(formulas_rejected, 0);
    assert_true(trees.count > 3000);
}

static void assert_names_defined(const FormulaNode *node)
{
    if (node->kind == FORMULA_NAME && !names_get(&defined_names, node->name))
        fail_msg("no mapping defines %s", node->name);
    for (unsigned i = 0; i < node->count; i++)
        assert_names_defined(node->operands[i]);
    if (node->fallback)
        assert_names_defined(node->fallback);
}

/* The parser cannot see a misspelled name. Mappings share lists of formulas, so a definition in any of them counts. */
static void every_name_is_defined(void **state)
{
    (void)state;
    const char *const set_by_code[] = {
        "layer",      "gguf_name", "has_base", "has_vision", "language_name", "language_hidden", "rope_theta",
        "model_type", "has_head",  "a",        "b"};
    for (size_t i = 0; i < COUNT_OF(set_by_code); i++)
        define(set_by_code[i]);
    parse_registry();
    list_each (const FormulaNode, tree, &trees)
        assert_names_defined(tree);
}

static void assert_rejected(const char *text, int column, const char *problem)
{
    char expected[256];
    snprintf(expected, sizeof expected, "column %d of the formula \"%s\": %s", column, text, problem);
    if (formula_parse(text, formula_functions, &arena, &err))
        fail_msg("\"%s\" was accepted", text);
    assert_string_equal(err.text, expected);
}

static void bad_syntax_is_rejected(void **state)
{
    (void)state;
    assert_rejected("", 1, "expected a value");
    assert_rejected("heads *", 8, "expected a value");
    assert_rejected("heads head", 7, "expected an operator or the end");
    assert_rejected("heads = 2", 7, "expected an operator or the end");
    assert_rejected("heads, head", 6, "expected an operator or the end");
    assert_rejected("heads)", 6, "expected an operator or the end");
    assert_rejected("(heads + 1", 11, "expected )");
    assert_rejected("window ? 1", 11, "expected :");
    assert_rejected("1 + 'silu", 5, "text without a closing quote");
    assert_rejected("attn_q[]", 8, "expected a value");
    assert_rejected("attn_q[query, hidden)", 21, "expected , or ]");
    assert_rejected("t[1, 2, 3, 4, 5, 6, 7, 8, 9]", 27, "too many arguments");
    assert_rejected("a_name_of_sixty_four_characters_which_is_one_more_than_will_fit_", 1, "the name is too long");
}

static void bad_calls_are_rejected(void **state)
{
    (void)state;
    assert_rejected("cuont(block_count)", 1, "unknown function");
    assert_rejected("true ? 1 : cuont(block_count)", 12, "unknown function");
    assert_rejected("count(block_count, cuont(layers))", 20, "unknown function");
    assert_rejected("count()", 7, "expected a key");
    assert_rejected("count('block_count')", 7, "expected a key");
    assert_rejected("count(block_count + 1)", 19, "expected , or )");
    assert_rejected("count(block_count, 1, 2)", 1, "too many arguments");
    assert_rejected("!has(output.weight, 0)", 2, "too many arguments");
    assert_rejected("base(model_type)", 1, "too few arguments");
    assert_rejected("rows(qkv, 0)", 1, "too few arguments");
    assert_rejected("need(heads, even)", 13, "expected text in quotes");
}

static void bad_numbers_are_rejected(void **state)
{
    (void)state;
    const char *const texts[] = {"1e", "1e-", "1.", "1.2.3", "1e6.5", "12abc", "0x10", "1e999", "9007199254740993"};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        assert_rejected(texts[i], 1, "malformed number");
    assert_rejected(".5", 1, "expected a value");
}

static void assert_gives(const char *text, unsigned kind, double number)
{
    Translation translation = {.scratch = &arena, .err = &err};
    Value value;
    if (!formula_evaluate(&translation, text, &value))
        fail_msg("%s", err.text);
    if (value.kind != kind || value.number != number)
        fail_msg("\"%s\" gives %.17g of kind %u", text, value.number, value.kind);
}

static void numbers_read_as_in_c(void **state)
{
    (void)state;
    assert_gives("1e6", VALUE_REAL, 1000000);
    assert_gives("1000000", VALUE_INTEGER, 1000000);
    assert_gives("10000.0", VALUE_REAL, 10000);
    assert_gives("0.000001", VALUE_REAL, 1e-6);
    assert_gives("2.5e-3", VALUE_REAL, 2.5e-3);
    assert_gives("1e+2-1", VALUE_REAL, 99);
}

static void operators_group_as_in_c(void **state)
{
    (void)state;
    assert_gives("2 + 3 * 4", VALUE_INTEGER, 14);
    assert_gives("(2 + 3) % 4", VALUE_INTEGER, 1);
    assert_gives("10 - 3 - 2", VALUE_INTEGER, 5);
    assert_gives("8 / 2", VALUE_INTEGER, 4);
    assert_gives("7 / 2", VALUE_REAL, 3.5);
    assert_gives("1 + 1 <= 2", VALUE_BOOLEAN, true);
    assert_gives("!0 + 1", VALUE_INTEGER, 2);
    assert_gives("3 || 0 && 0", VALUE_INTEGER, 3);
    assert_gives("1 ? 2 : 0 ? 3 : 4", VALUE_INTEGER, 2);
    assert_gives("'a, b)' != 'a'", VALUE_BOOLEAN, true);
}

/* Evaluating an operand takes the settings that it reads, so one that does not count must not run. */
static void unneeded_operands_are_not_evaluated(void **state)
{
    (void)state;
    assert_gives("5 || undefined", VALUE_INTEGER, 5);
    assert_gives("none && undefined", VALUE_NONE, 0);
    assert_gives("null ? undefined : 6", VALUE_INTEGER, 6);
    assert_gives("count(absent, 7)", VALUE_INTEGER, 7);
}

static void a_formula_is_parsed_once(void **state)
{
    (void)state;
    Translation translation = {.scratch = &arena, .err = &err};
    int64_t number;
    assert_true(formula_integer(&translation, "layer + 1", 1, 1, &number));
    const uint64_t bytes = arena.bytes;
    translation.position.layer = 4;
    assert_true(formula_integer(&translation, "layer + 1", 5, 5, &number));
    assert_int_equal(arena.bytes, bytes);
}

#define TEST(name) cmocka_unit_test_teardown(name, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(every_mapping_parses),     TEST(every_name_is_defined),
        TEST(bad_syntax_is_rejected),   TEST(bad_calls_are_rejected),
        TEST(bad_numbers_are_rejected), TEST(numbers_read_as_in_c),
        TEST(operators_group_as_in_c),  TEST(unneeded_operands_are_not_evaluated),
        TEST(a_formula_is_parsed_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
