/* BitNet b1.58. weight is U8 [R / 4, C]: from its lowest bits up, a byte holds a code of each quarter of the rows. A
 * code less 1 is divided by weight_scale, or in an "autobitlinear" layer multiplied, as its bias then is. */
#include <strings.h>

#include "base/text.h"
#include "formats/schemes/common/matrix.h"
#include "io/views/fields.h"
#include "tensor/derived.h"

static bool take_codes(Matrix *matrix)
{
    static const float values[16] = {-1, 0, 1, 2};
    /* transformers unpacks the codes, and may have saved them so. */
    if (matrix_part_is(matrix, ".weight", TYPES_FLOAT))
        return matrix_take_numbers(matrix, ".weight", TYPES_FLOAT);
    const Array *codes = matrix_take_rank(matrix, ".weight", TYPE_BIT(TYPE_U8), 2);
    if (!codes)
        return false;
    matrix_set_shape(matrix, 4 * codes->shape.dims[0], codes->shape.dims[1]);
    const Fields quarters = {.span = codes->span, .item_bytes = 1, .bits = 2, .count = 4, .slab = codes->span.bytes};
    return matrix_set_codes(matrix, fields_view(&quarters, matrix_arena(matrix), matrix->quantized->err), 8, values);
}

static bool add_scaled_bias(const Matrix *weight, const Array *scale)
{
    Matrix bias = {.quantized = weight->quantized, .stem = weight->stem};
    Arena *arena = matrix_arena(&bias);
    Error *err = bias.quantized->err;
    const Array *stored = matrix_take(&bias, ".bias", TYPES_FLOAT, &SHAPE(weight->shape.dims[0]));
    return matrix_add(&bias, derived_product(derived_floats(stored, arena, err), scale, arena, err));
}

static bool add_weight(const Quantized *quantized, const char *module, const Array *scale, void *context)
{
    const bool multiplies = *(const bool *)context;
    Matrix matrix = {
        .quantized = quantized, .stem = module, .layout.formula = multiplies ? FORMULA_SCALE : FORMULA_DIVIDE};
    if (!take_codes(&matrix))
        return false;
    if (!matrix_take_scales(&matrix, ".weight_scale", TYPES_FLOAT, WHOLE_AXIS, WHOLE_AXIS))
        return false;
    if (!matrix_add(&matrix, matrix_tensor(&matrix, "bitnet")))
        return false;
    if (multiplies && matrix_part(&matrix, ".bias") && !add_scaled_bias(&matrix, scale))
        return false;
    if (!matrix_part(&matrix, ".rms_norm.weight"))
        return true;
    return model_withhold_checkpoint(quantized->model, quantized->err,
                                     "%s.rms_norm normalizes the layer's input, which the dense model does not do",
                                     module);
}

static bool take(const Quantized *quantized)
{
    static const char *const classes[] = {"bitlinear", "autobitlinear", NULL};
    static const char *const modes[] = {"offline", "online", NULL};
    const json_t *settings = quantized->settings;
    if (!settings_expect_word(settings, "linear_class", classes, quantized->err))
        return quantized_blame_settings(quantized);
    if (!settings_expect_word(settings, "quantization_mode", modes, quantized->err))
        return quantized_blame_settings(quantized);
    const char *class = json_string_value(json_member(settings, "linear_class"));
    const char *mode = json_string_value(json_member(settings, "quantization_mode"));
    bool multiplies = class && !strcasecmp(class, "autobitlinear");
    if (!quantized_each(quantized, ".weight_scale", add_weight, &multiplies))
        return false;
    if (mode && !strcasecmp(mode, "online"))
        return model_warn_and_withhold(quantized->model, quantized->err, "uncompressed_weight",
                                       "BitNet makes these weights ternary as it runs, and they are shown as stored");
    return true;
}

const Scheme bitnet_scheme = {
    .name = "bitnet",
    .title = "BitNet",
    .known_settings = "linear_class quantization_mode use_rms_norm rms_norm_eps",
    .take = take,
    .code_types = TYPES_INTEGER,
};
