/* fbgemm's FP8: an E4M3 matrix, times a scale for each row. */
#include "formats/schemes/common/matrix.h"

static bool add_weight(const Quantized *quantized, const char *module, const Array *scales, void *context)
{
    (void)scales, (void)context;
    Matrix matrix = {.quantized = quantized, .stem = module};
    store_take_optional(quantized->store, module, ".input_scale_ub");
    if (!matrix_take_numbers(&matrix, ".weight", TYPE_BIT(TYPE_E4M3)))
        return false;
    if (!matrix_take_scales(&matrix, ".weight_scale", TYPES_FLOAT, 1, WHOLE_AXIS))
        return false;
    return matrix_add(&matrix, matrix_tensor(&matrix, "fp8"));
}

static bool take(const Quantized *quantized)
{
    return quantized_each(quantized, ".weight_scale", add_weight, NULL) &&
           quantized_refuse_ending(quantized, "_proj_scale",
                                   "it scales fbgemm's stacked experts, which qfs does not read");
}

const Scheme fbgemm_scheme = {
    .name = "fbgemm_fp8",
    .title = "fbgemm FP8",
    .known_settings = "activation_scale_ub",
    .take = take,
    .code_types = TYPES_INTEGER | TYPES_FP8,
};
