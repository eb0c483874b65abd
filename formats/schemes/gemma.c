/* Gemma's mobile checkpoints. A weight is its code times a scale.
 *
 *   a linear layer  weight               weight_scale [R, 1]
 *   an embedding    embedding_quantized  embedding_scale [R, G]
 *
 * Codes of 8 bits are I8 [R, C]. Those of b = 4 or 2 bits are U8 [R, ceil(C * b / 8)], the lowest bits first, each with
 * 2^(b - 1) added. Only the config's patterns tell those two apart. */
#include <fnmatch.h>
#include <string.h>

#include "base/python_regex.h"
#include "formats/schemes/common/matrix.h"

enum { DEFAULT_BITS = 4, MAX_PATTERNS = 1024, MAX_MATCHING_STEPS = 1 << 28 };

static const char patterns_key[] = "module_quant_configs";

typedef struct {
    unsigned bits;
    const char *encoding;
    float values[16]; /* of the packed codes */
} Width;

static const Width widths[] = {
    {.bits = 2, .encoding = "int2", .values = {-2, -1, 0, 1}},
    {.bits = 4, .encoding = "int4", .values = {-8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7}},
    {.bits = 8, .encoding = "int8"},
};

typedef struct {
    const PythonRegex *regex;
    const Width *width;
} Rule;

typedef struct {
    const Width *default_width;
    List rules;
    uint64_t steps_per_byte; /* of a module's name, for all the rules */
    uint64_t steps;          /* that matching has taken */
} Settings;

static const Width *read_width(const json_t *holder, unsigned fallback, Error *err)
{
    const json_t *stated = json_object_get(holder, "num_bits");
    const json_int_t bits = stated ? json_integer_value(stated) : fallback;
    for (size_t i = 0; i < COUNT_OF(widths); i++) {
        if (widths[i].bits == bits)
            return &widths[i];
    }
    return as_null(json_unsupported(holder, "num_bits", "2, 4 or 8", err));
}

static bool add_rule(Settings *settings, const json_t *patterns, const char *pattern, Arena *arena, Error *err)
{
    const json_t *entry = json_object_get(patterns, pattern);
    const size_t known_keys = json_object_get(entry, "num_bits") ? 1 : 0;
    if (!json_is_object(entry) || json_object_size(entry) > known_keys)
        return json_unsupported(patterns, pattern, "an object with no key but num_bits", err);
    Rule rule = {.width = read_width(entry, settings->default_width->bits, err)};
    if (!rule.width)
        return fail_in(err, "%s", pattern);
    rule.regex = python_regex_compile(pattern, REGEX_ANYWHERE, arena, err);
    if (!rule.regex)
        return false;
    settings->steps_per_byte += python_regex_cost(rule.regex);
    return list_push(&settings->rules, arena, arena_copy(arena, &rule, sizeof rule, err), err);
}

static bool parse_settings(const json_t *json, Settings *settings, Arena *arena, Error *err)
{
    settings->default_width = read_width(json, DEFAULT_BITS, err);
    if (!settings->default_width)
        return false;
    json_t *patterns = json_member(json, patterns_key);
    if (patterns && !json_is_object(patterns))
        return json_unexpected(json, patterns_key, "an object", err);
    if (json_object_size(patterns) > MAX_PATTERNS)
        return fail_as(err, ERROR_LIMIT, "\"%s\" is past the limit of %d patterns", patterns_key, MAX_PATTERNS);
    const char *pattern;
    const json_t *entry;
    json_object_foreach (patterns, pattern, entry) {
        if (!add_rule(settings, patterns, pattern, arena, err))
            return fail_in(err, "%s", patterns_key);
    }
    return true;
}

/* transformers searches for all the patterns at once. So the match that starts first wins, and then the first rule. */
static const Width *find_width(const Quantized *quantized, Settings *settings, const char *module)
{
    settings->steps += settings->steps_per_byte * (strlen(module) + 1);
    if (settings->steps > MAX_MATCHING_STEPS) {
        error_set(quantized->err, ERROR_LIMIT, "matching \"%s\" is past the limit of %d steps", patterns_key,
                  MAX_MATCHING_STEPS);
        return as_null(quantized_blame_settings(quantized));
    }
    const Width *width = settings->default_width;
    const char *earliest = NULL;
    list_each (const Rule, rule, &settings->rules) {
        const char *start = python_regex_find(rule->regex, module);
        if (start && (!earliest || start < earliest)) {
            earliest = start;
            width = rule->width;
        }
    }
    return width;
}

static const json_t *config_of_tower(const json_t *config, const char *module)
{
    if (strstr(module, "vision_tower."))
        return json_member(config, "vision_config");
    if (strstr(module, "audio_tower."))
        return json_member(config, "audio_config");
    const json_t *text = json_member(config, "text_config");
    return text ? text : config;
}

static uint64_t size_in(const json_t *config, const char *key)
{
    const json_int_t size = json_integer_value(json_member(config, key));
    return size > 0 ? (uint64_t)size : 0;
}

/* The module's number of inputs, or 0 if the config does not give it. */
static uint64_t columns_in_config(const json_t *config, const char *module)
{
    static const struct {
        const char *modules, *key, *factor_key;
    } sizes[] = {
        {.modules = "*.@(q|k|v|gate|up)_proj?(.linear)", .key = "hidden_size"},
        {.modules = "?(*.)@(embed_tokens|lm_head|per_layer_input_gate)", .key = "hidden_size"},
        {.modules = "*.per_layer_projection", .key = "hidden_size_per_layer_input"},
        {.modules = "*.embed_tokens_per_layer",
         .key = "hidden_size_per_layer_input",
         .factor_key = "num_hidden_layers"},
    };
    const json_t *tower = config_of_tower(config, module);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        if (fnmatch(sizes[i].modules, module, FNM_EXTMATCH))
            continue;
        const uint64_t factor = sizes[i].factor_key ? size_in(tower, sizes[i].factor_key) : 1;
        return size_mul(size_in(tower, sizes[i].key), factor);
    }
    return 0;
}

static bool take_codes(Matrix *matrix, const char *suffix, const Width *width)
{
    Error *err = matrix->quantized->err;
    const ElementType type = width->bits == 8 ? TYPE_I8 : TYPE_U8;
    const Array *codes = matrix_take_rank(matrix, suffix, TYPES_ANY, 2);
    if (!codes)
        return false;
    if (codes->type != type)
        return array_fail(codes, err, "it is %s; expected %s, since the config gives it %u bits",
                          element_traits[codes->type].name, element_traits[type].name, width->bits);
    const uint64_t codes_per_byte = 8 / width->bits;
    const uint64_t row_bytes = codes->shape.dims[1];
    const uint64_t stated = columns_in_config(matrix->quantized->model->config, matrix->stem);
    if (stated && div_ceil(stated, codes_per_byte) != row_bytes)
        return array_fail(codes, err,
                          "its rows have %" PRIu64 " bytes; expected %" PRIu64 ", since the config gives it %" PRIu64
                          " inputs of %u bits",
                          row_bytes, div_ceil(stated, codes_per_byte), stated, width->bits);
    if (type == TYPE_I8)
        return matrix_set_numbers(matrix, codes);
    matrix_set_shape(matrix, codes->shape.dims[0], stated ? stated : row_bytes * codes_per_byte);
    matrix->layout.row_bits = row_bytes * 8;
    return matrix_set_codes(matrix, codes->span, width->bits, width->values);
}

static bool add_linear(const Quantized *quantized, const char *module, const Array *scales, void *settings)
{
    (void)scales;
    Matrix matrix = {.quantized = quantized, .stem = module};
    const Width *width = find_width(quantized, settings, module);
    if (!width || !take_codes(&matrix, ".weight", width))
        return false;
    if (!matrix_take_scales(&matrix, ".weight_scale", TYPES_FLOAT, 1, WHOLE_AXIS))
        return false;
    quantized->model->has_own_head |= !strcmp(module, "lm_head");
    return matrix_add(&matrix, matrix_tensor(&matrix, width->encoding));
}

static bool add_embedding(const Quantized *quantized, const char *module, const Array *codes, void *settings)
{
    (void)codes;
    Matrix matrix = {.quantized = quantized, .stem = module};
    const Width *width = find_width(quantized, settings, module);
    if (!width || !take_codes(&matrix, ".embedding_quantized", width))
        return false;
    if (!matrix_take_group_scales(&matrix, ".embedding_scale", TYPES_FLOAT))
        return false;
    return matrix_add(&matrix, matrix_tensor(&matrix, width->encoding));
}

static bool take(const Quantized *quantized)
{
    AUTO_ARENA Arena scratch = arena_within(&quantized->model->arena);
    Settings settings = {0};
    if (!parse_settings(quantized->settings, &settings, &scratch, quantized->err))
        return quantized_blame_settings(quantized);
    quantized_omit_runtime_scales(quantized);
    if (!quantized_each(quantized, ".weight_scale", add_linear, &settings))
        return false;
    return quantized_each(quantized, ".embedding_quantized", add_embedding, &settings);
}

const Scheme gemma_scheme = {
    .name = "gemma",
    .title = "Gemma",
    .signs = {{.ending = "embedding_quantized", .types = TYPES_INTEGER_CODES}},
    .known_settings = "num_bits quantize_embeddings module_quant_configs",
    .take = take,
    .code_types = TYPES_INTEGER | TYPES_FP8,
};
