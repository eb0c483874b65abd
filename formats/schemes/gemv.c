/* The axis of groups is padded with zeros to P, so only the config gives their size.
 *
 *   gemv       qweight I32 [R, C / 8] and qzeros I32 [R, P / 8], nibbles in order; scales [R, P]
 *              W = (q - zero) * scale
 *   gemv_fast  qweight [R / 4, 2 * C bytes], where four rows take turns at 64 columns; scales and qzeros float [P, R]
 *              W = q * scale + qzeros */
#include "formats/schemes/gemv.h"

typedef struct {
    bool is_fast;
    int64_t group;
} Settings;

/* Returns the number of groups, or 0 on failure. `group_axis` is the axis of the scales that runs over them. */
static uint64_t set_groups(Matrix *matrix, int64_t group, const Array *scales, unsigned group_axis)
{
    Grouped *layout = &matrix->layout;
    layout->block_columns = group > 0 ? (uint64_t)group : layout->columns;
    const uint64_t groups = layout->columns / layout->block_columns;
    const unsigned row_axis = 1 - group_axis;
    if (layout->columns % layout->block_columns == 0 && scales->shape.dims[group_axis] >= groups &&
        scales->shape.dims[row_axis] == layout->rows)
        return groups;
    (void)array_fail(scales, matrix->quantized->err,
                     "its shape is %s; expected the scales of a weight of %s in groups of %" PRIu64,
                     shape_text(&scales->shape).text, shape_text(&matrix->shape).text, layout->block_columns);
    return 0;
}

bool gemv_describe_fast(Matrix *matrix, int64_t group, const char *scales_suffix, const char *offsets_suffix)
{
    Grouped *layout = &matrix->layout;
    Error *err = matrix->quantized->err;
    const Array *codes = matrix_take_rank(matrix, ".qweight", TYPE_BIT(TYPE_I16) | TYPE_BIT(TYPE_I32), 2);
    if (!codes)
        return false;
    const Array *scales = matrix_take_rank(matrix, scales_suffix, TYPES_FLOAT, 2);
    if (!scales)
        return false;
    const Array *offsets = matrix_take(matrix, offsets_suffix, TYPES_FLOAT, &scales->shape);
    if (!offsets)
        return false;
    const uint64_t lines = codes->shape.dims[0];
    const uint64_t columns = codes->span.bytes / lines / 2;
    if (columns % 64)
        return array_fail(codes, err, "it has %" PRIu64 " inputs; expected a multiple of 64", columns);
    matrix_set_shape(matrix, 4 * lines, columns);
    layout->packing = PACK_QUARTERS;
    layout->formula = FORMULA_BIAS;
    const uint64_t groups = set_groups(matrix, group, scales, 0);
    if (!groups)
        return false;
    layout->scales = matrix_view_by_row(matrix, scales, groups);
    if (!layout->scales.span.source)
        return false;
    layout->shifts = matrix_view_by_row(matrix, offsets, groups);
    if (!layout->shifts.span.source)
        return false;
    /* A unit of 32 bytes holds 64 columns of one row. */
    const Stride *units = AXES({lines, columns / 16}, {4, 1}, {columns / 64, 4});
    return matrix_set_codes(matrix, strided_units(codes->span, 32, units, matrix_arena(matrix), err), 4, NULL);
}

static bool describe_plain(Matrix *matrix, int64_t group)
{
    Grouped *layout = &matrix->layout;
    if (!matrix_take_nibbles(matrix, ".qweight", TYPE_BIT(TYPE_I32), NULL))
        return false;
    const Array *scales = matrix_take_rank(matrix, ".scales", TYPES_FLOAT, 2);
    if (!scales)
        return false;
    const uint64_t rows = layout->rows;
    const uint64_t groups = set_groups(matrix, group, scales, 1);
    if (!groups)
        return false;
    const uint64_t padded = scales->shape.dims[1];
    const Array *zeros = matrix_take(matrix, ".qzeros", TYPE_BIT(TYPE_I32), &SHAPE(rows, div_ceil(padded, 8)));
    layout->formula = FORMULA_ZERO;
    layout->shift_values = matrix_values_of(matrix, zeros, rows, groups, (Grouped){.bits = 4});
    if (!layout->shift_values)
        return false;
    layout->scales = matrix_view(matrix, scales, SHAPE(rows, groups), AXES({rows, padded}, {groups, 1}));
    return layout->scales.span.source;
}

/* The shapes fit a wrong group size too, but then the padding does not begin where the first row's scales end. */
static bool check_padding(const Matrix *matrix, bool is_fast)
{
    const Array *scales = matrix_part(matrix, ".scales");
    const uint64_t groups = matrix->layout.columns / matrix->layout.block_columns;
    const uint64_t stride = is_fast ? matrix->layout.rows : 1;
    float last;
    float next = 0;
    Error *err = matrix->quantized->err;
    if (!array_read_float_range(scales, (groups - 1) * stride, 1, &last, err))
        return false;
    const uint64_t padded_groups = scales->shape.dims[is_fast ? 0 : 1];
    if (groups < padded_groups && !array_read_float_range(scales, groups * stride, 1, &next, err))
        return false;
    if (last != 0 && next == 0)
        return true;
    return array_fail(scales, err,
                      "its padding does not begin after %" PRIu64 " groups; expected the \"group_size\" of %" PRIu64,
                      groups, matrix->layout.block_columns);
}

static bool add_weight(const Quantized *quantized, const char *module, const Array *codes, void *context)
{
    (void)codes;
    const Settings *settings = context;
    Matrix matrix = {.quantized = quantized, .stem = module};
    const bool is_described = settings->is_fast ? gemv_describe_fast(&matrix, settings->group, ".scales", ".qzeros")
                                                : describe_plain(&matrix, settings->group);
    if (!is_described || !check_padding(&matrix, settings->is_fast))
        return false;
    if (!matrix_add(&matrix, matrix_tensor(&matrix, settings->is_fast ? "awq4_gemv_fast" : "awq4_gemv")))
        return false;
    return quantized_require_linear(quantized, module);
}

bool gemv_take_modules(const Quantized *quantized, bool is_fast, int64_t group)
{
    Settings settings = {.is_fast = is_fast, .group = group};
    return quantized_each(quantized, ".qweight", add_weight, &settings);
}
