#include "formats/schemes/plain_fp8.h"

#include "base/text.h"
#include "formats/schemes/common/matrix.h"

static bool is_scaled(const Store *store, const Array *codes)
{
    if (codes->type != TYPE_E4M3 || codes->shape.rank != 2 || !text_ends_with(codes->name, ".weight"))
        return false;
    const Array *scales = store_find(store, codes->name, "_scale");
    if (!scales || !(TYPES_FLOAT & TYPE_BIT(scales->type)))
        return false;
    const uint64_t rows = codes->shape.dims[0];
    return shape_elements(&scales->shape) == 1 || shape_equal(&scales->shape, &SHAPE(rows)) ||
           shape_equal(&scales->shape, &SHAPE(rows, 1));
}

bool plain_fp8_is_in(const Store *store)
{
    list_each (const Array, array, &store->arrays) {
        if (is_scaled(store, array))
            return true;
    }
    return false;
}

static bool add_weight(const Quantized *quantized, const char *module, const Array *codes, void *context)
{
    (void)codes, (void)context;
    Matrix matrix = {.quantized = quantized, .stem = module};
    if (!matrix_take_numbers(&matrix, ".weight", TYPE_BIT(TYPE_E4M3)))
        return false;
    if (!matrix_take_row_scales(&matrix, ".weight_scale"))
        return false;
    return matrix_add(&matrix, matrix_tensor(&matrix, "fp8"));
}

static bool take(const Quantized *quantized)
{
    quantized_omit_runtime_scales(quantized);
    return quantized_each_if(quantized, ".weight", is_scaled, add_weight, NULL);
}

const Scheme plain_fp8_scheme = {
    .name = "fp8",
    .title = "FP8",
    .take = take,
    .code_types = TYPES_INTEGER | TYPES_FP8,
};
