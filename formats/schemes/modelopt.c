/* NVIDIA's ModelOpt. The dtypes say what a module is:
 *
 *   weight            weight_scale
 *   E4M3 or I8 [R, C]  floats for the tensor, each row or each square block; or E8M0 [R, C / 32]
 *   U8 [R, C / 2]      E8M0 [R, C / 32]; or E4M3 [R, G], times weight_scale_2. The codes are E2M1.
 *   U8 [R / 2, C]      floats [R, G]. A byte holds signed codes of two rows.
 *
 * A pre_quant_scale multiplies the layer's input, and so each column.
 *
 * Where only the experts of an FP8 model were quantized again, its other modules are as fp8.c reads them. */
#include <string.h>

#include "base/text.h"
#include "formats/discovery/declaration.h"
#include "formats/schemes/common/matrix.h"
#include "formats/schemes/fp8.h"
#include "io/views/fields.h"

enum { DEFAULT_BLOCK = 128, MX_BLOCK = 32 };

static const char settings_file[] = "hf_quant_config.json";
static const char *const algorithms[] = {
    "FP8",
    "FP8_PER_CHANNEL_PER_TOKEN",
    "FP8_PB_WO",
    "W8A16",
    "W8A8_SQ_PER_CHANNEL",
    "MXFP8",
    "MXFP4",
    "W4A16_MXFP4",
    "W4A8_MXFP4_FP8",
    "NVFP4",
    "W4A16_NVFP4",
    "NVFP4_AWQ",
    "W4A8_NVFP4_FP8",
    "W4A16_AWQ",
    "W4A8_AWQ",
    "MIXED_PRECISION",
    NULL,
};

/* Other quantizers may leave the original's file behind. */
static bool is_declared(const Folder *folder, const json_t *config, const Store *store)
{
    const json_t *settings = declaration_in_config(config);
    const char *method = json_string_value(json_member(settings, "quant_method"));
    if (json_string_is(json_member(settings, "quant_library"), "modelopt") ||
        (method && text_starts_with(method, "modelopt")))
        return true;
    const bool has_file = folder_has(folder, settings_file);
    if (!has_file && !json_member(settings, "moe_quant_algo"))
        return false;
    list_each (const Array, array, &store->arrays) {
        if (text_ends_with(array->name, ".weight_scale_2"))
            return true;
    }
    return has_file && !method;
}

static bool check_algorithm(const json_t *settings, Error *err)
{
    if (!settings_expect_word(settings, "quant_algo", algorithms, err))
        return false;
    if (!settings_expect_word(settings, "moe_quant_algo", algorithms, err))
        return false;
    if (json_is_true(json_member(settings, "has_zero_point")))
        return json_unsupported(settings, "has_zero_point", "false", err);
    return true;
}

static bool check_settings(const Quantized *quantized, const json_t *settings)
{
    const char *module;
    const json_t *own;
    json_t *layers = json_member(settings, "quantized_layers");
    if (!check_algorithm(settings, quantized->err))
        return quantized_blame_settings(quantized);
    json_object_foreach (layers, module, own) {
        if (!check_algorithm(own, quantized->err)) {
            error_prefix(quantized->err, "%s", module);
            return quantized_blame_settings(quantized);
        }
    }
    return quantized_review(quantized, settings);
}

/* The size is that of the module, or of its nearest parent that has settings. */
static bool find_block_size(const Quantized *quantized, const char *module, int64_t *size)
{
    const json_t *layers = json_member(quantized->settings, "quantized_layers");
    const json_t *own = NULL;
    for (const char *end = module + strlen(module); end && !own; end = memrchr(module, '.', (size_t)(end - module)))
        own = json_object_getn(layers, module, (size_t)(end - module));
    const json_t *holder = json_member(own, "group_size") ? own : quantized->settings;
    if (!json_get_int_or(holder, "group_size", 1, LIMIT_ELEMENTS, DEFAULT_BLOCK, size, quantized->err))
        return quantized_blame_settings(quantized);
    return true;
}

static bool describe_bytes(Matrix *matrix, const Array *scales)
{
    if (!matrix_take_numbers(matrix, ".weight", TYPE_BIT(TYPE_E4M3) | TYPE_BIT(TYPE_I8)))
        return false;
    if (matrix->layout.kind == CODE_E4M3 && TYPES_E8M0 & TYPE_BIT(scales->type))
        return matrix_take_scales(matrix, ".weight_scale", TYPES_E8M0, 1, MX_BLOCK);
    if (scales->shape.rank < 2 || shape_elements(&scales->shape) == 1 ||
        shape_equal(&scales->shape, &SHAPE(matrix->layout.rows, 1)))
        return matrix_take_row_scales(matrix, ".weight_scale");
    int64_t block;
    return find_block_size(matrix->quantized, matrix->stem, &block) &&
           matrix_take_scales(matrix, ".weight_scale", TYPES_FLOAT, (uint64_t)block, (uint64_t)block);
}

static bool describe_fp4(Matrix *matrix, const Array *scales)
{
    if (scales->type == TYPE_E4M3 && json_member(matrix->quantized->store->metadata, "quantization_config"))
        return array_fail_as(
            scales, matrix->quantized->err, ERROR_UNSUPPORTED,
            "it is ModelOpt's NVFP4 for diffusion models, which does not record whether its scales are tiled");
    if (!matrix_take_nibbles(matrix, ".weight", TYPE_BIT(TYPE_U8), e2m1_table))
        return false;
    if (scales->type != TYPE_E4M3)
        return matrix_take_scales(matrix, ".weight_scale", TYPES_E8M0, 1, MX_BLOCK);
    return matrix_take_group_scales(matrix, ".weight_scale", TYPE_BIT(TYPE_E4M3)) &&
           matrix_take_outer_scale(matrix, ".weight_scale_2");
}

/* Here a weight_scale_2 is only the range of a kernel's FP8 step. */
static bool describe_int4(Matrix *matrix)
{
    const Array *codes = matrix_take_rank(matrix, ".weight", TYPE_BIT(TYPE_U8), 2);
    if (!codes)
        return false;
    store_take_optional(matrix->quantized->store, matrix->stem, ".weight_scale_2");
    matrix_set_shape(matrix, 2 * codes->shape.dims[0], codes->shape.dims[1]);
    const Fields pairs = {.span = codes->span, .item_bytes = 1, .bits = 4, .count = 2, .slab = matrix->layout.columns};
    return matrix_set_codes(matrix, fields_view(&pairs, matrix_arena(matrix), matrix->quantized->err), 8, int4_table) &&
           matrix_take_group_scales(matrix, ".weight_scale", TYPES_FLOAT);
}

static bool describe(Matrix *matrix, const Array *scales)
{
    if (!matrix_part_is(matrix, ".weight", TYPE_BIT(TYPE_U8)))
        return describe_bytes(matrix, scales);
    if (TYPES_FLOAT & TYPE_BIT(scales->type))
        return describe_int4(matrix);
    return describe_fp4(matrix, scales);
}

static bool add_weight(const Quantized *quantized, const char *module, const Array *scales, void *context)
{
    (void)context;
    Matrix matrix = {.quantized = quantized, .stem = module};
    if (!describe(&matrix, scales))
        return false;
    const Tensor *weight = matrix_tensor(&matrix, matrix_encoding(&matrix));
    if (!matrix_add(&matrix, matrix_with_input_factors(&matrix, weight, ".pre_quant_scale")))
        return false;
    return quantized_require_linear(quantized, module);
}

static bool take(const Quantized *given)
{
    Model *model = given->model;
    Quantized quantized = *given;
    quantized.file = "config.json";
    quantized.settings = declaration_in_config(model->config);
    if (!check_settings(&quantized, quantized.settings))
        return false;
    /* Only config.json has the blocks of the FP8 modules. */
    const Quantized by_config = quantized;
    if (folder_has(model->folder, settings_file)) {
        const json_t *file = folder_json(model->folder, settings_file, &model->arena, quantized.err);
        quantized.file = settings_file;
        quantized.settings = json_member(file, "quantization") ? json_member(file, "quantization") : file;
        if (!file || !check_settings(&quantized, quantized.settings))
            return false;
    }
    quantized_omit_runtime_scales(&quantized);
    if (!quantized_each(&quantized, ".weight_scale", add_weight, NULL))
        return false;
    if (!fp8_take_modules(&by_config))
        return false;
    if (!quantized_refuse_ending(&quantized, "_weight_scale",
                                 "it scales ModelOpt's stacked experts, which qfs does not read"))
        return false;
    return quantized_refuse_ending(&quantized, "pre_quant_scale",
                                   "it scales the input of a module that has no weight_scale");
}

const Scheme modelopt_scheme = {
    .name = "modelopt",
    .title = "ModelOpt",
    .signs = {{"weight_scale_2", TYPES_ANY}},
    .known_settings = "quant_algo kv_cache_quant_algo group_size has_zero_point pre_quant_scale quantized_layers "
                      "config_groups producer quant_library moe_quant_algo " FP8_BLOCK_SETTINGS,
    .overrides_key = "quantized_layers",
    .known_overrides = "quant_algo kv_cache_quant_algo group_size has_zero_point pre_quant_scale",
    .take = take,
    .is_declared = is_declared,
    .code_types = TYPES_INTEGER | TYPES_FP8,
};
