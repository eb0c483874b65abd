#include "formats/schemes/common/matrix.h"

#include "tensor/derived.h"
#include "tensor/plain.h"

const Array *matrix_part(const Matrix *matrix, const char *suffix)
{
    return store_find(matrix->quantized->store, matrix->stem, suffix);
}

bool matrix_part_is(const Matrix *matrix, const char *suffix, TypeSet types)
{
    const Array *part = matrix_part(matrix, suffix);
    return part && types & TYPE_BIT(part->type);
}

const Array *matrix_take(Matrix *matrix, const char *suffix, TypeSet types, const Shape *shape)
{
    const Array *part =
        store_take(matrix->quantized->store, matrix->stem, suffix, types, shape, matrix->quantized->err);
    if (part)
        matrix->stored_bytes += part->span.bytes;
    return list_push(&matrix->parts, matrix_arena(matrix), part, matrix->quantized->err) ? part : NULL;
}

const Array *matrix_take_rank(Matrix *matrix, const char *suffix, TypeSet types, unsigned rank)
{
    const Array *part = matrix_take(matrix, suffix, types, NULL);
    if (!part || !quantized_expect_rank(part, types, rank, matrix->quantized->err))
        return NULL;
    return part;
}

void matrix_set_shape(Matrix *matrix, uint64_t rows, uint64_t columns)
{
    matrix->shape = SHAPE(rows, columns);
    matrix->layout.rows = rows;
    matrix->layout.columns = columns;
    matrix->layout.block_columns = columns;
}

bool matrix_set_codes(Matrix *matrix, Span codes, unsigned bits, const float *table)
{
    matrix->layout.codes = codes;
    matrix->layout.bits = bits;
    matrix->layout.kind = table ? CODE_TABLE : CODE_UNSIGNED;
    matrix->layout.table = table;
    return codes.source;
}

bool matrix_set_numbers(Matrix *matrix, const Array *numbers)
{
    Error *err = matrix->quantized->err;
    if (!numbers || !numbers->span.source)
        return false;
    if (!numbers->span.bytes)
        return array_fail(numbers, err, "its shape is %s; expected no empty axis", shape_text(&numbers->shape).text);
    const uint64_t rows = numbers->shape.rank ? numbers->shape.dims[0] : 1;
    matrix_set_shape(matrix, rows, shape_elements(&numbers->shape) / rows);
    matrix->shape = numbers->shape;
    if (numbers->type != TYPE_U8 && numbers->type != TYPE_I8 && numbers->type != TYPE_E4M3) {
        matrix->layout.values = derived_floats(numbers, matrix_arena(matrix), err);
        return matrix->layout.values;
    }
    matrix_set_codes(matrix, numbers->span, 8, NULL);
    if (numbers->type == TYPE_I8)
        matrix->layout.kind = CODE_SIGNED_BYTE;
    else if (numbers->type == TYPE_E4M3)
        matrix->layout.kind = CODE_E4M3;
    return true;
}

bool matrix_take_numbers(Matrix *matrix, const char *suffix, TypeSet types)
{
    return matrix_set_numbers(matrix, matrix_take_rank(matrix, suffix, types, 2));
}

bool matrix_take_nibbles(Matrix *matrix, const char *suffix, TypeSet types, const float *table)
{
    const Array *codes = matrix_take_rank(matrix, suffix, types, 2);
    if (!codes)
        return false;
    const uint64_t rows = codes->shape.dims[0];
    const uint64_t row_bytes = codes->span.bytes / rows;
    matrix_set_shape(matrix, rows, row_bytes * 2);
    return matrix_set_codes(matrix, codes->span, 4, table);
}

/* Takes an array with an element for each block. Writers add axes of size 1 or flatten the grid, which is allowed, but
 * a row must not pass for a column. */
static const Array *take_grid(Matrix *matrix, const char *suffix, TypeSet types)
{
    const Grouped *layout = &matrix->layout;
    const Shape grid =
        SHAPE(div_ceil(layout->rows, layout->block_rows), div_ceil(layout->columns, layout->block_columns));
    const Array *part = matrix_part(matrix, suffix);
    const bool fits = part && shape_elements(&part->shape) == shape_elements(&grid) &&
                      (part->shape.rank < 2 || part->shape.dims[0] == grid.dims[0]);
    return matrix_take(matrix, suffix, types, fits ? NULL : &grid);
}

bool matrix_take_scales(Matrix *matrix, const char *suffix, TypeSet types, uint64_t rows, uint64_t columns)
{
    Grouped *layout = &matrix->layout;
    layout->block_rows = rows ? min_u64(rows, layout->rows) : layout->rows;
    layout->block_columns = columns ? columns : max_u64(layout->columns, 1);
    const Array *scales = take_grid(matrix, suffix, types);
    if (!scales)
        return false;
    layout->scales = quantized_scales(scales);
    return true;
}

bool matrix_take_row_scales(Matrix *matrix, const char *suffix)
{
    const Array *scales = matrix_part(matrix, suffix);
    const bool is_single = scales && shape_elements(&scales->shape) == 1;
    return matrix_take_scales(matrix, suffix, TYPES_FLOAT, is_single ? WHOLE_AXIS : 1, WHOLE_AXIS);
}

bool matrix_take_group_scales(Matrix *matrix, const char *suffix, TypeSet types)
{
    const Array *scales = matrix_part(matrix, suffix);
    const uint64_t groups = scales && scales->shape.rank == 2 ? max_u64(scales->shape.dims[1], 1) : 1;
    if (matrix->layout.columns % groups)
        return array_fail(scales, matrix->quantized->err,
                          "it has %" PRIu64 " groups; expected a number that divides %" PRIu64 " inputs", groups,
                          matrix->layout.columns);
    return matrix_take_scales(matrix, suffix, types, 1, matrix->layout.columns / groups);
}

/* Within a tile, scale (r, k) is byte 16 * (r % 32) + 4 * (r / 32) + k. */
bool matrix_take_tiled_scales(Matrix *matrix, const char *suffix, ElementType type, uint64_t group)
{
    Grouped *layout = &matrix->layout;
    Error *err = matrix->quantized->err;
    const Array *scales = matrix_take(matrix, suffix, TYPE_BIT(type) | TYPE_BIT(TYPE_U8), NULL);
    if (!scales)
        return false;
    const uint64_t groups = div_ceil(layout->columns, group);
    const uint64_t down = div_ceil(layout->rows, 128);
    const uint64_t across = div_ceil(groups, 4);
    if (scales->span.bytes != down * across * 512)
        return array_fail(scales, err, "its shape is %s; expected the %" PRIu64 " tiled scales of a weight of %s",
                          shape_text(&scales->shape).text, down * across * 512, shape_text(&matrix->shape).text);
    const Array padded = matrix_view(matrix, scales, SHAPE(128 * down, 4 * across),
                                     AXES({down, 512 * across}, {4, 4}, {32, 16}, {across, 512}, {4, 1}));
    layout->scales =
        matrix_view(matrix, &padded, SHAPE(layout->rows, groups), AXES({layout->rows, 4 * across}, {groups, 1}));
    layout->scales.type = type;
    layout->block_rows = 1;
    layout->block_columns = group;
    return layout->scales.span.source;
}

bool matrix_take_outer_scale(Matrix *matrix, const char *suffix)
{
    Error *err = matrix->quantized->err;
    const Array *part = matrix_part(matrix, suffix);
    const bool is_single = part && shape_elements(&part->shape) == 1;
    const Array *outer_scale = matrix_take(matrix, suffix, TYPES_FLOAT, is_single ? NULL : &SHAPE(1));
    if (!outer_scale)
        return false;
    const Tensor *scales = derived_floats(&matrix->layout.scales, matrix_arena(matrix), err);
    matrix->layout.scale_values = derived_product(scales, outer_scale, matrix_arena(matrix), err);
    return matrix->layout.scale_values;
}

bool matrix_take_zero_points(Matrix *matrix, const char *suffix, TypeSet types)
{
    matrix->layout.formula = FORMULA_ZERO;
    const Array *zero_points = take_grid(matrix, suffix, types);
    matrix->layout.shift_values = derived_floats(zero_points, matrix_arena(matrix), matrix->quantized->err);
    return matrix->layout.shift_values;
}

Array matrix_view(const Matrix *matrix, const Array *array, Shape shape, const Stride axes[STRIDED_AXES])
{
    if (!array)
        return (Array){0};
    const unsigned element_bytes = element_traits[array->type].bytes;
    const Span span = strided_units(array->span, element_bytes, axes, matrix_arena(matrix), matrix->quantized->err);
    return (Array){.name = array->name, .type = array->type, .shape = shape, .span = span};
}

Array matrix_view_by_row(const Matrix *matrix, const Array *array, uint64_t groups)
{
    const uint64_t rows = array ? array->shape.dims[1] : 0;
    return matrix_view(matrix, array, SHAPE(rows, groups), AXES({rows, 1}, {groups, rows}));
}

const Tensor *matrix_values_of(const Matrix *matrix, const Array *array, uint64_t rows, uint64_t columns, Grouped codes)
{
    if (!array || !array->span.source)
        return NULL;
    codes.rows = rows;
    codes.columns = columns;
    codes.block_columns = columns;
    codes.codes = array->span;
    codes.row_bits = array->span.bytes / rows * 8;
    codes.kind = codes.table ? CODE_TABLE : CODE_UNSIGNED;
    const Tensor tensor = {.name = array->name, .shape = SHAPE(rows, columns), .encoding = ""};
    return grouped_create(&tensor, &codes, matrix_arena(matrix), matrix->quantized->err);
}

const Tensor *matrix_tensor(const Matrix *matrix, const char *encoding)
{
    Error *err = matrix->quantized->err;
    const char *name = arena_printf(matrix_arena(matrix), err, "%s.weight", matrix->stem);
    if (!name || !encoding)
        return NULL;
    const Tensor tensor = {.name = name, .shape = matrix->shape, .encoding = encoding};
    return grouped_create(&tensor, &matrix->layout, matrix_arena(matrix), err);
}

const Tensor *matrix_with_input_factors(Matrix *matrix, const Tensor *tensor, const char *suffix)
{
    if (!tensor || !matrix_part(matrix, suffix))
        return tensor;
    const Array *factors = matrix_take(matrix, suffix, TYPES_FLOAT, &SHAPE(matrix->layout.columns));
    if (!factors)
        return NULL;
    return derived_by_columns(tensor, factors, false, matrix_arena(matrix), matrix->quantized->err);
}

bool matrix_add(const Matrix *matrix, const Tensor *tensor)
{
    if (!tensor)
        return false;
    Tensor *added = model_add(matrix->quantized->model, tensor, matrix->quantized->err);
    if (!added)
        return false;
    matrix_account(matrix, added);
    return true;
}

void matrix_account(const Matrix *matrix, Tensor *tensor)
{
    tensor->stored_bytes = matrix->stored_bytes;
    tensor->parts = matrix->parts;
}

const char *matrix_encoding(const Matrix *matrix)
{
    const Grouped *layout = &matrix->layout;
    const bool is_mx = layout->scales.span.source && layout->scales.type == TYPE_E8M0;
    if (layout->values || layout->kind == CODE_E4M3)
        return is_mx ? "mxfp8" : "fp8";
    if (layout->table == e2m1_table)
        return is_mx ? "mxfp4" : "nvfp4";
    return layout->bits == 4 || layout->table == int4_table ? "int4" : "int8";
}
