/* W4AFP8, as TensorRT-LLM and SGLang run it: FP8 in blocks, but for the routed experts. Those have
 *
 *   weight            I8 [R, C / 2]   signed nibbles, the low one first
 *   weight_scale_inv  float [R, G]    which multiplies
 *
 * DeepSeek-V4's FP4 experts have the same codes' dtype and shape. Their scales are E8M0. */
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "formats/discovery/declaration.h"
#include "formats/schemes/common/matrix.h"
#include "formats/schemes/fp8.h"

static const char settings_file[] = "hf_quant_config.json";

static bool is_expert(const Store *store, const Array *codes)
{
    if (codes->type != TYPE_I8 || !text_ends_with(codes->name, ".weight"))
        return false;
    const Array *scales = store_find(store, codes->name, "_scale_inv");
    return scales && TYPES_FLOAT & TYPE_BIT(scales->type);
}

/* TensorRT-LLM's own form has only ModelOpt's file, and ModelOpt never writes such an expert. */
static bool is_declared(const Folder *folder, const json_t *config, const Store *store)
{
    const json_t *settings = declaration_in_config(config);
    if (settings) {
        const char *method = json_string_value(json_member(settings, "quant_method"));
        return method && !strcasecmp(method, "w4afp8");
    }
    if (!folder_has(folder, settings_file))
        return false;
    list_each (const Array, array, &store->arrays) {
        if (is_expert(store, array))
            return true;
    }
    return false;
}

static bool read_settings_file(Quantized *quantized)
{
    Model *model = quantized->model;
    const json_t *file = folder_json(model->folder, settings_file, &model->arena, quantized->err);
    if (!file)
        return false;
    const json_t *settings = json_member(file, "quantization");
    quantized->file = settings_file;
    quantized->settings = settings;
    if (!json_string_is(json_member(settings, "quant_algo"), "MIXED_PRECISION")) {
        json_unsupported(settings, "quant_algo", "MIXED_PRECISION, for W4AFP8's experts", quantized->err);
        return quantized_blame_settings(quantized);
    }
    if (json_member(settings, "quantized_layers")) {
        json_unsupported(settings, "quantized_layers", "none, for W4AFP8's experts", quantized->err);
        return quantized_blame_settings(quantized);
    }
    return true;
}

/* An expert's activation scales have Mixtral's names for its projections, whatever its weights are called. */
static bool take_input_scales(const Quantized *quantized, const char *module)
{
    static const char *const names[] = {"w1.input_scale", "w2.input_scale", "w3.input_scale"};
    const char *leaf = text_after_last(module, '.');
    const char *expert = text_without_suffix(&quantized->model->arena, module, leaf, quantized->err);
    for (size_t i = 0; expert && i < COUNT_OF(names); i++)
        store_take_optional(quantized->store, expert, names[i]);
    return expert;
}

static bool add_expert(const Quantized *quantized, const char *module, const Array *codes, void *context)
{
    (void)codes;
    const uint64_t group = *(const int64_t *)context;
    Matrix matrix = {.quantized = quantized, .stem = module};
    if (!matrix_take_nibbles(&matrix, ".weight", TYPE_BIT(TYPE_I8), int4_table))
        return false;
    const bool has_scales = group ? matrix_take_scales(&matrix, ".weight_scale_inv", TYPES_FLOAT, 1, group)
                                  : matrix_take_group_scales(&matrix, ".weight_scale_inv", TYPES_FLOAT);
    if (!has_scales || !take_input_scales(quantized, module))
        return false;
    return matrix_add(&matrix, matrix_tensor(&matrix, "int4"));
}

static bool take(const Quantized *given)
{
    Quantized quantized = *given;
    quantized.file = "config.json";
    quantized.settings = declaration_in_config(given->model->config);
    if (!quantized.settings && !read_settings_file(&quantized))
        return false;
    int64_t group;
    if (!json_get_int_or(quantized.settings, "group_size", 1, LIMIT_ELEMENTS, 0, &group, quantized.err))
        return quantized_blame_settings(&quantized);
    if (!quantized_review(&quantized, quantized.settings))
        return false;
    if (!quantized_each_if(&quantized, ".weight", is_expert, add_expert, &group))
        return false;
    return fp8_take_modules(&quantized);
}

const Scheme w4afp8_scheme = {
    .name = "w4afp8",
    .title = "W4AFP8",
    .known_settings = FP8_BLOCK_SETTINGS " group_size quant_algo kv_cache_quant_algo linear_activation_scheme "
                                         "moe_activation_scheme",
    .take = take,
    .is_declared = is_declared,
    .code_types = TYPES_INTEGER | TYPES_FP8,
};
