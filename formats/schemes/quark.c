/* AMD's Quark. Signed and unsigned nibbles look alike, so each module's settings are needed.
 *
 *   fp8_e4m3, int8  weight [R, C], with a scale, and for int8 a zero point, for the tensor or each row
 *   fp4             U8 [R, C / 2], with E8M0 scales [R, C / 32]
 *   int4, uint4     per_group: as AWQ. per_channel: I32 [R, C / 8], with scales [R] and packed zero points [R / 8] */
#include <fnmatch.h>
#include <string.h>
#include <strings.h>

#include "formats/codecs/qweight.h"
#include "formats/schemes/common/matrix.h"

enum { MX_BLOCK = 32, MAX_PATTERNS = 1024 };

typedef struct {
    bool is_in_order; /* the nibbles of a word */
    json_t *layers;
    List patterns;             /* the keys of `layers` with a wildcard */
    NameTable patterns_before; /* for each other key, how many of those come before it */
} Settings;

static bool is_word(const json_t *settings, const char *key, const char *word)
{
    const char *text = json_string_value(json_member(settings, key));
    return text && !strcasecmp(text, word);
}

/* The first key that matches decides. */
static const json_t *settings_of(const Quantized *quantized, const Settings *settings, const char *module)
{
    const size_t *before = names_get(&settings->patterns_before, module);
    const size_t patterns = before ? *before : settings->patterns.count;
    for (size_t i = 0; i < patterns; i++) {
        if (!fnmatch(settings->patterns.items[i], module, FNM_NOESCAPE))
            return json_member(settings->layers, settings->patterns.items[i]);
    }
    return before ? json_member(settings->layers, module) : json_member(quantized->settings, "global_quant_config");
}

static const char *const *qschemes_for_dtype(const json_t *weight)
{
    static const char *const for_fp4[] = {"per_group", NULL};
    static const char *const for_bytes[] = {"per_tensor", "per_channel", NULL};
    static const char *const for_nibbles[] = {"per_group", "per_channel", NULL};
    if (is_word(weight, "dtype", "fp4"))
        return for_fp4;
    if (is_word(weight, "dtype", "int8") || is_word(weight, "dtype", "fp8_e4m3"))
        return for_bytes;
    return for_nibbles;
}

static bool check_axis(const json_t *weight, Error *err)
{
    const json_t *stated = json_member(weight, "ch_axis");
    const json_int_t axis = json_integer_value(stated);
    if (is_word(weight, "qscheme", "per_group")) {
        if (stated && !axis)
            return json_unsupported(weight, "ch_axis", "-1 or 1, for groups", err);
        return true;
    }
    if (axis && !is_word(weight, "qscheme", "per_tensor"))
        return json_unsupported(weight, "ch_axis", "0", err);
    return true;
}

static bool check_weight(const json_t *layer, Error *err)
{
    static const char *const dtypes[] = {"fp8_e4m3", "int8", "fp4", "int4", "uint4", NULL};
    static const char *const e8m0[] = {"e8m0", NULL};
    const json_t *weight = json_member(layer, "weight");
    if (!json_is_object(weight))
        return json_unsupported(layer, "weight", "the settings of one stage", err);
    if (json_member(layer, "bias"))
        return json_unsupported(layer, "bias", "null", err);
    if (!json_get_string(weight, "dtype", err))
        return false;
    if (!settings_expect_word(weight, "dtype", dtypes, err))
        return false;
    if (!json_get_string(weight, "qscheme", err))
        return false;
    if (!settings_expect_word(weight, "qscheme", qschemes_for_dtype(weight), err))
        return false;
    if (is_word(weight, "dtype", "fp4") && !settings_expect_word(weight, "scale_format", e8m0, err))
        return false;
    return check_axis(weight, err);
}

static bool add_in_groups(Matrix *matrix, const Settings *settings, const json_t *weight)
{
    static const ZeroCoding as_stored = ZEROS_AS_STORED;
    const Quantized *quantized = matrix->quantized;
    const Array *codes = matrix_take_rank(matrix, ".weight", TYPE_BIT(TYPE_I32), 2);
    if (!codes)
        return false;
    int64_t group;
    if (!json_get_int(weight, "group_size", -1, LIMIT_ELEMENTS, &group, quantized->err))
        return quantized_blame_settings(quantized);
    QWeight layout = {
        .layout = settings->is_in_order ? TILE_NIBBLES_IN_ORDER : TILE_NIBBLES,
        .bits = 4,
        .is_signed = is_word(weight, "dtype", "int4"),
        .zero_coding = &as_stored,
        .rows = codes->shape.dims[1] * TILE_ROWS,
        .index.columns = codes->shape.dims[0],
        .qweight = *codes,
        .has_long_names = true,
    };
    qweight_set_group_size(&layout, group);
    return qweight_add(quantized, matrix->stem, "awq4", &layout);
}

static bool describe_nibbles(Matrix *matrix, const Settings *settings, const json_t *weight)
{
    Grouped *layout = &matrix->layout;
    layout->packing = settings->is_in_order ? PACK_LOW_FIRST : PACK_EVEN_FIRST;
    layout->formula = FORMULA_ZERO;
    const float *table = is_word(weight, "dtype", "int4") ? int4_table : NULL;
    if (!matrix_take_nibbles(matrix, ".weight", TYPE_BIT(TYPE_I32), table))
        return false;
    if (!matrix_take_scales(matrix, ".weight_scale", TYPES_FLOAT, 1, WHOLE_AXIS))
        return false;
    const Array *zeros =
        matrix_take(matrix, ".weight_zero_point", TYPE_BIT(TYPE_I32), &SHAPE(div_ceil(layout->rows, 8)));
    const Grouped zero_codes = {.bits = 4, .packing = layout->packing, .table = layout->table};
    layout->shift_values = matrix_values_of(matrix, zeros, 1, layout->rows, zero_codes);
    return layout->shift_values;
}

static bool describe(Matrix *matrix, const Settings *settings, const json_t *weight)
{
    static const char zeros[] = ".weight_zero_point";
    if (is_word(weight, "dtype", "fp4"))
        return matrix_take_nibbles(matrix, ".weight", TYPE_BIT(TYPE_U8), e2m1_table) &&
               matrix_take_scales(matrix, ".weight_scale", TYPES_E8M0, 1, MX_BLOCK);
    if (is_word(weight, "dtype", "fp8_e4m3"))
        return matrix_take_numbers(matrix, ".weight", TYPE_BIT(TYPE_E4M3)) &&
               matrix_take_row_scales(matrix, ".weight_scale");
    if (!is_word(weight, "dtype", "int8"))
        return describe_nibbles(matrix, settings, weight);
    if (!matrix_take_numbers(matrix, ".weight", TYPE_BIT(TYPE_I8)))
        return false;
    if (!matrix_take_row_scales(matrix, ".weight_scale"))
        return false;
    if (!matrix_part(matrix, zeros) && json_is_true(json_member(weight, "symmetric")))
        return true;
    return matrix_take_zero_points(matrix, zeros, TYPE_BIT(TYPE_I8));
}

static bool add_weight(const Quantized *quantized, const char *module, const Array *scales, void *settings)
{
    (void)scales;
    static const char known[] = "dtype qscheme ch_axis group_size symmetric scale_format scale_type zero_point_type "
                                "scale_calculation_mode round_method observer_cls is_dynamic is_scale_quant "
                                "enable_buffer_reuse max_input_numel";
    const json_t *layer = settings_of(quantized, settings, module);
    const json_t *weight = json_member(layer, "weight");
    if (!check_weight(layer, quantized->err)) {
        error_prefix(quantized->err, "%s", module);
        return quantized_blame_settings(quantized);
    }
    Matrix matrix = {.quantized = quantized, .stem = module};
    if (!settings_review(quantized->model, weight, known, quantized->err))
        return false;
    if (is_word(weight, "qscheme", "per_group") && !is_word(weight, "dtype", "fp4"))
        return add_in_groups(&matrix, settings, weight);
    return describe(&matrix, settings, weight) && matrix_add(&matrix, matrix_tensor(&matrix, matrix_encoding(&matrix)));
}

static bool parse_settings(const json_t *json, Settings *settings, Arena *arena, Error *err)
{
    static const char *const methods[] = {"reorder", "order", NULL};
    static const char *const formats[] = {"real_quantized", NULL};
    const json_t *export = json_member(json, "export");
    const json_t *layer;
    const char *key;
    if (!settings_expect_word(export, "pack_method", methods, err))
        return false;
    if (!settings_expect_word(export, "weight_format", formats, err))
        return false;
    if (json_object_size(json_member(json, "layer_type_quant_config")))
        return json_unsupported(json, "layer_type_quant_config",
                                "none, since a file does not say which class a module has", err);
    settings->is_in_order = is_word(export, "pack_method", "order");
    settings->layers = json_member(json, "layer_quant_config");
    json_object_foreach (settings->layers, key, layer) {
        const size_t *before = arena_copy(arena, &settings->patterns.count, sizeof *before, err);
        if (!before)
            return false;
        const bool is_pattern = strpbrk(key, "*?[");
        const bool is_kept = is_pattern ? list_push(&settings->patterns, arena, key, err)
                                        : names_put(&settings->patterns_before, arena, key, before, err);
        if (!is_kept)
            return false;
    }
    if (settings->patterns.count > MAX_PATTERNS)
        return fail_as(err, ERROR_LIMIT, "\"layer_quant_config\" is past the limit of %d patterns", MAX_PATTERNS);
    return true;
}

static bool warn_of_rotation(const Quantized *quantized)
{
    const json_t *algorithms = json_member(quantized->settings, "algo_config");
    bool is_rotated = false;
    for (size_t i = 0; i < max_u64(json_array_size(algorithms), 1); i++) {
        const json_t *algorithm = json_is_array(algorithms) ? json_array_get(algorithms, i) : algorithms;
        is_rotated |= is_word(algorithm, "name", "rotation") || is_word(algorithm, "name", "quarot");
    }
    if (!is_rotated)
        return true;
    return model_warn_and_withhold(quantized->model, quantized->err, "transformed_weights",
                                   "\"algo_config\" has a rotation: the weights were rotated before "
                                   "they were quantized, and are shown still rotated");
}

static bool take(const Quantized *quantized)
{
    static const char acts_on_input[] = "it acts on a layer's input, which qfs does not undo for Quark";
    AUTO_ARENA Arena scratch = {0};
    Settings settings = {0};
    if (!parse_settings(quantized->settings, &settings, &scratch, quantized->err))
        return quantized_blame_settings(quantized);
    quantized_omit_runtime_scales(quantized);
    if (!quantized_refuse_ending(quantized, ".input_rotation", acts_on_input))
        return false;
    if (!quantized_refuse_ending(quantized, ".input_prescale", acts_on_input))
        return false;
    if (!warn_of_rotation(quantized))
        return false;
    return quantized_each(quantized, ".weight_scale", add_weight, &settings);
}

const Scheme quark_scheme = {
    .name = "quark",
    .title = "Quark",
    .known_settings = "global_quant_config layer_quant_config layer_type_quant_config kv_cache_* softmax_quant_spec "
                      "algo_config exclude export quant_mode version log_severity_level",
    .overrides_key = "layer_quant_config",
    .known_overrides = "weight bias input_tensors output_tensors target_device",
    .take = take,
    .code_types = TYPES_INTEGER | TYPES_FP8,
};
