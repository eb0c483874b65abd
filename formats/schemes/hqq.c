/* HQQ: W = (q - zero) * scale. The flat weight is seen as [N, M]: groups are its rows for axis 1, and its columns for
 * axis 0. That matrix is cut into slabs of rows, which W_q lays over each other, the first in the highest bits. Tiny
 * tensors hold each module's settings. */
#include <string.h>

#include "base/text.h"
#include "formats/schemes/common/matrix.h"
#include "io/views/fields.h"

typedef struct {
    const char *name, *encoding;
    unsigned item_bytes, bits, count;
} Form;

static const Form forms[] = {
    {"8bit_u8", "hqq8", 1, 8, 1}, {"4bit_u8", "hqq4", 1, 4, 2}, {"3bit_32", "hqq3", 4, 3, 10},
    {"2bit_u8", "hqq2", 1, 2, 4}, {"1bit_u8", "hqq1", 1, 1, 8},
};

static const Form *take_form(const Quantized *quantized, const char *module)
{
    char text[16] = "";
    const Array *packing = store_take(quantized->store, module, ".packing", TYPE_BIT(TYPE_U8), NULL, quantized->err);
    if (!packing || !span_read(packing->span, 0, text, min_u64(packing->span.bytes, sizeof text - 1), quantized->err))
        return NULL;
    for (const Form *form = forms; form < forms + COUNT_OF(forms); form++) {
        if (!strcmp(text, form->name))
            return form;
    }
    return as_null(array_fail_as(packing, quantized->err, ERROR_UNSUPPORTED,
                                 "it is \"%s\"; expected 8bit_u8, 4bit_u8, 3bit_32, 2bit_u8 or 1bit_u8", text));
}

static bool take_integers(const Matrix *matrix, const char *suffix, size_t count, int64_t low, int64_t high,
                          int64_t *out)
{
    Error *err = matrix->quantized->err;
    const Array *array = store_take(matrix->quantized->store, matrix->stem, suffix, TYPES_INTEGER, NULL, err);
    if (!array || !array_read_ints(array, count, out, err))
        return false;
    for (size_t i = 0; i < count; i++) {
        if (out[i] < low || out[i] > high)
            return array_fail(array, err, "it holds %" PRId64 "; expected %" PRId64 " to %" PRId64, out[i], low, high);
    }
    return true;
}

/* Scales that are quantized themselves have other dtypes, so the flags for that need not be read. */
static bool take_scales(Matrix *matrix, int64_t axis, uint64_t group, uint64_t groups)
{
    Grouped *layout = &matrix->layout;
    const Shape shape = axis ? SHAPE(groups, 1) : SHAPE(1, groups);
    const Shape repeated = SHAPE(axis ? 1 : group, groups);
    const Stride *axes = AXES({repeated.dims[0], 0}, {groups, 1});
    layout->block_columns = axis ? group : 1;
    layout->formula = FORMULA_ZERO;
    layout->scales = matrix_view(matrix, matrix_take(matrix, ".scale", TYPES_FLOAT, &shape), repeated, axes);
    if (!layout->scales.span.source)
        return false;
    layout->shifts = matrix_view(matrix, matrix_take(matrix, ".zero", TYPES_FLOAT, &shape), repeated, axes);
    return layout->shifts.span.source;
}

static bool add_weight(const Quantized *quantized, const char *module, const Array *codes, void *context)
{
    (void)context;
    static const char *const unused[] = {
        ".nbits",
        ".channel_wise",
        ".compute_dtype",
        ".encoded_state_dict",
        ".offload_meta",
        ".optimize",
        ".quant_scale",
        ".quant_zero",
        ".round_zero",
        ".stores_quant_config",
        ".unpack_view_dtype",
        ".view_as_float",
    };
    for (size_t i = 0; i < COUNT_OF(unused); i++)
        store_take_optional(quantized->store, module, unused[i]);
    Error *err = quantized->err;
    Matrix matrix = {.quantized = quantized, .stem = module};
    if (!matrix_take(&matrix, ".W_q", TYPES_ANY, NULL))
        return false;
    const Form *form = take_form(quantized, module);
    if (!form)
        return false;
    int64_t dims[2];
    if (!take_integers(&matrix, ".shape", 2, 1, LIMIT_ELEMENTS, dims))
        return false;
    int64_t axis;
    if (!take_integers(&matrix, ".axis", 1, 0, 1, &axis))
        return false;
    int64_t size;
    if (!take_integers(&matrix, ".group_size", 1, 1, LIMIT_ELEMENTS, &size))
        return false;
    const Shape shape = SHAPE((uint64_t)dims[0], (uint64_t)dims[1]);
    const uint64_t elements = shape_elements(&shape);
    const uint64_t group = (uint64_t)size;
    const uint64_t groups = elements / group;
    const uint64_t lines = axis ? groups : group;
    const uint64_t slab = size_mul(div_ceil(lines, form->count), axis ? group : groups);
    if (elements > LIMIT_ELEMENTS || elements % group || (form->item_bytes == 1 && lines % form->count) ||
        codes->span.bytes != size_mul(slab, form->item_bytes))
        return array_fail(codes, err,
                          "it has %" PRIu64 " bytes, which is not a weight of %s as %s in groups of %" PRIu64,
                          codes->span.bytes, shape_text(&shape).text, form->name, group);
    matrix_set_shape(&matrix, 1, elements);
    matrix.shape = shape;
    const Fields fields = {
        .span = codes->span,
        .item_bytes = form->item_bytes,
        .bits = form->bits,
        .count = form->count,
        .is_high_first = true,
        .slab = slab,
    };
    if (!matrix_set_codes(&matrix, fields_view(&fields, matrix_arena(&matrix), err), 8, NULL))
        return false;
    if (!take_scales(&matrix, axis, group, groups))
        return false;
    return matrix_add(&matrix, matrix_tensor(&matrix, form->encoding));
}

static bool take(const Quantized *quantized)
{
    return quantized_each(quantized, ".W_q", add_weight, NULL);
}

static bool is_flag(const Array *array)
{
    return text_ends_with(array->name, ".encoded_state_dict");
}

const Scheme hqq_scheme = {
    .name = "hqq",
    .title = "HQQ",
    .signs = {{"W_q", TYPES_ANY, "nbits"}, {"W_q", TYPES_ANY, "scale"}, {"W_q", TYPES_INTEGER_CODES}},
    .known_settings = "quant_config skip_modules",
    .take = take,
    .describes_itself = is_flag,
    .code_types = TYPES_INTEGER,
};
