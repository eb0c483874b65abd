#include "formats/layouts/onnx/weights.h"

#include "formats/containers/onnx_tensor.h"
#include "formats/schemes/common/matrix.h"
#include "io/views/fields.h"
#include "tensor/derived.h"
#include "tensor/parts.h"

enum { CHECKED_AT_ONCE = 1024 };

/* These are onnxruntime's tables, by quant_type: FP4, then NF4. */
static const float bnb4_tables[2][16] = {
    {0, 0x1.555556p-8F, 0x1.555556p-1F, 1, 0x1.555556p-2F, 0.5F, 0x1.555556p-3F, 0.25F, -0.0F, -0x1.555556p-8F,
     -0x1.555556p-1F, -1, -0x1.555556p-2F, -0.5F, -0x1.555556p-3F, -0.25F},
    {-0x1.000000p+0F, -0x1.647362p-1F, -0x1.0cd660p-1F, -0x1.946540p-2F, -0x1.23449ap-2F, -0x1.7a6a7ep-3F,
     -0x1.74f0e2p-4F, 0x0p0F, 0x1.45f5fep-4F, 0x1.4995c6p-3F, 0x1.f809bap-3F, 0x1.5a0674p-2F, 0x1.c34970p-2F,
     0x1.200f56p-1F, 0x1.722766p-1F, 0x1.000000p+0F},
};

static const float *table_of(const Array *nibbles)
{
    return nibbles->unknown_type == onnx_int4 ? int4_table : NULL;
}

/* Like array_expect(), but accepts any shape with the right number of elements. */
static bool expect_elements(const Array *array, TypeSet types, const Shape *shape, Error *err)
{
    return array_expect(array, types, shape_elements(&array->shape) == shape_elements(shape) ? NULL : shape, err);
}

/* Floats cannot subtract 32-bit integers exactly, and ONNX allows such codes no zero point but 0. */
static bool require_zeros(const Array *zeros, Error *err)
{
    for (uint64_t done = 0; done < zeros->span.bytes; done += CHECKED_AT_ONCE) {
        uint8_t bytes[CHECKED_AT_ONCE];
        const uint64_t count = min_u64(zeros->span.bytes - done, CHECKED_AT_ONCE);
        if (!span_read(zeros->span, done, bytes, count, err))
            return false;
        for (uint64_t i = 0; i < count; i++) {
            if (bytes[i])
                return array_fail(zeros, err, "it is not 0, which is the only zero point of 32-bit codes");
        }
    }
    return true;
}

static bool check_zero_points(const Recipe *recipe, Error *err)
{
    const Array *zeros = recipe->zeros;
    if (!expect_elements(zeros, TYPE_BIT(recipe->codes->type), &recipe->scales->shape, err))
        return false;
    if (zeros->unknown_type != recipe->codes->unknown_type)
        return array_fail(zeros, err, "its dtype is %s; expected %s", zeros->unknown_type, recipe->codes->unknown_type);
    return element_traits[zeros->type].bytes != 4 || require_zeros(zeros, err);
}

/* Returns the transpose of an array that is taken to have `shape`. Nibbles, of which each row must have whole bytes,
 * get a byte each. */
static Array transposed(const Matrix *matrix, const Array *array, Shape shape)
{
    const bool is_nibbles = onnx_is_nibbles(array);
    Array stored = *array;
    stored.shape = SHAPE(shape.dims[0], is_nibbles ? shape.dims[1] / 2 : shape.dims[1]);
    stored.type = is_nibbles ? TYPE_U8 : array->type;
    Array moved = matrix_view_by_row(matrix, &stored, shape.dims[0]);
    if (moved.span.source && is_nibbles) {
        const Fields nibbles = {.span = moved.span, .item_bytes = 1, .bits = 4, .count = 2, .slab = shape.dims[0]};
        moved.span = fields_view(&nibbles, matrix_arena(matrix), matrix->quantized->err);
    }
    moved.type = array->type;
    moved.unknown_type = array->unknown_type;
    moved.shape = SHAPE(shape.dims[1], shape.dims[0]);
    return moved;
}

static bool set_zero_points(Matrix *matrix, const Recipe *recipe, bool transposes)
{
    Grouped *layout = &matrix->layout;
    const Array zeros = transposes ? transposed(matrix, recipe->zeros, recipe->scales->shape) : *recipe->zeros;
    if (!zeros.span.source)
        return false;
    /* check_zero_points() has seen that those of 32 bits are all 0. */
    if (element_traits[zeros.type].bytes == 4)
        return true;
    layout->formula = FORMULA_ZERO;
    if (onnx_is_nibbles(&zeros)) {
        const Grouped nibbles = {.bits = transposes ? 8 : 4, .table = table_of(&zeros)};
        layout->shift_values = matrix_values_of(matrix, &zeros, 1, shape_elements(&zeros.shape), nibbles);
    } else {
        layout->shift_values = derived_floats(&zeros, matrix_arena(matrix), matrix->quantized->err);
    }
    return layout->shift_values != NULL;
}

/* Sees the tensor as [outer, length, inner] around the axis. */
static bool set_blocks(Matrix *matrix, const Recipe *recipe, unsigned axis)
{
    Grouped *layout = &matrix->layout;
    const Shape *shape = &matrix->shape;
    const uint64_t elements = shape_elements(shape);
    const uint64_t block = (uint64_t)recipe->block;
    layout->scales = *recipe->scales;
    layout->rows = 1;
    layout->columns = elements;
    layout->block_columns = elements;
    if (shape_elements(&recipe->scales->shape) == 1)
        return array_expect(recipe->scales, TYPES_FLOAT, NULL, matrix->quantized->err);
    Shape grid = *shape;
    grid.rank = axis;
    const uint64_t outer = shape_elements(&grid);
    const uint64_t length = shape->dims[axis];
    const uint64_t inner = elements / outer / length;
    grid.rank = shape->rank;
    grid.dims[axis] = block ? div_ceil(length, block) : length;
    layout->matrix_rows = 0;
    if (!block) {
        /* Each index on the axis has one scale. */
        layout->rows = outer;
        layout->block_rows = outer;
        layout->block_columns = inner;
    } else if (inner > 1) {
        /* Blocks run down the columns of `outer` matrices. */
        layout->rows = outer * length;
        layout->matrix_rows = length;
        layout->block_rows = min_u64(block, length);
        layout->block_columns = 1;
    } else {
        /* Blocks run along the rows. */
        layout->rows = outer;
        layout->block_rows = 1;
        layout->block_columns = block;
    }
    layout->columns = elements / layout->rows;
    return array_expect(recipe->scales, TYPES_FLOAT, block ? &grid : &SHAPE(length), matrix->quantized->err);
}

static const char *affine_encoding(const Array *codes)
{
    /* The index is an element's bytes, of which nibbles have 0. */
    static const char *const encodings[] = {[0] = "int4", [1] = "int8", [2] = "int16", [4] = "int32"};
    if (TYPES_FP8 & TYPE_BIT(codes->type))
        return "fp8";
    return encodings[element_traits[codes->type].bytes];
}

static bool set_affine_codes(Matrix *matrix, const Array *codes, bool was_transposed)
{
    if (onnx_is_nibbles(codes))
        return matrix_set_codes(matrix, codes->span, was_transposed ? 8 : 4, table_of(codes));
    return matrix_set_numbers(matrix, codes);
}

static bool can_transpose_codes(const Recipe *recipe)
{
    if (recipe->block && recipe->axis)
        return false;
    return !onnx_is_nibbles(recipe->codes) || recipe->codes->shape.dims[1] % 2 == 0;
}

/* Transposing codes is cheaper than transposing floats, so this does that where it can, and clears `*transposes`. */
static const Tensor *affine(Matrix *matrix, const Recipe *recipe, bool *transposes)
{
    Error *err = matrix->quantized->err;
    const Array *codes = recipe->codes;
    const bool is_nibbles = onnx_is_nibbles(codes);
    const bool is_single = shape_elements(&recipe->scales->shape) == 1;
    if (!is_nibbles && !array_expect(codes, TYPES_INTEGER_CODES | TYPES_FP8, NULL, err))
        return NULL;
    if (!codes->span.bytes || recipe->block < 0 || (!is_single && (uint64_t)recipe->axis >= codes->shape.rank))
        return as_null(array_fail(codes, err, "its shape %s has no blocks of %" PRId64 " on axis %" PRId64,
                                  shape_text(&codes->shape).text, recipe->block, recipe->axis));
    matrix->shape = codes->shape;
    unsigned axis = (unsigned)recipe->axis;
    if (!set_blocks(matrix, recipe, axis))
        return NULL;
    if (recipe->zeros && !check_zero_points(recipe, err))
        return NULL;

    const bool transposes_codes = *transposes && can_transpose_codes(recipe);
    const bool transposes_scales = transposes_codes && recipe->block && !is_single;
    Array moved = *codes;
    if (transposes_codes) {
        *transposes = false;
        moved = transposed(matrix, codes, codes->shape);
        axis ^= 1; /* the other of the two */
    }
    const Array scales =
        transposes_scales ? transposed(matrix, recipe->scales, recipe->scales->shape) : *recipe->scales;
    matrix->shape = moved.shape;
    if (!scales.span.source || !set_affine_codes(matrix, &moved, transposes_codes))
        return NULL;
    if (!set_blocks(matrix, &(Recipe){.scales = &scales, .block = recipe->block}, axis))
        return NULL;
    if (recipe->zeros && !set_zero_points(matrix, recipe, transposes_scales))
        return NULL;
    return matrix_tensor(matrix, affine_encoding(codes));
}

static bool set_sizes(Matrix *matrix, const Recipe *recipe)
{
    matrix_set_shape(matrix, (uint64_t)recipe->rows, (uint64_t)recipe->columns);
    matrix->layout.block_columns = (uint64_t)recipe->block;
    matrix->layout.scales = *recipe->scales;
    const bool is_shape_valid =
        recipe->rows > 0 && recipe->columns > 0 && shape_elements(&matrix->shape) <= LIMIT_ELEMENTS;
    const bool is_block_valid = recipe->block > 0 && (uint64_t)recipe->block <= LIMIT_ELEMENTS;
    if (is_shape_valid && is_block_valid)
        return true;
    return array_fail(recipe->codes, matrix->quantized->err,
                      "its node gives it %" PRId64 " rows of %" PRId64 " in blocks of %" PRId64
                      "; expected positive sizes",
                      recipe->rows, recipe->columns, recipe->block);
}

/* Each row of the codes and of the zero points is a bit stream. MatMulNBits pads its codes to whole blocks. */
static const Tensor *packed_rows(Matrix *matrix, const Recipe *recipe)
{
    Grouped *layout = &matrix->layout;
    Error *err = matrix->quantized->err;
    const unsigned bits = (unsigned)recipe->bits;
    if (recipe->bits != 2 && recipe->bits != 4 && recipe->bits != 8)
        return as_null(array_fail_as(recipe->codes, err, ERROR_UNSUPPORTED,
                                     "it has %" PRId64 " bits; expected 2, 4 or 8", recipe->bits));
    if (!set_sizes(matrix, recipe))
        return NULL;
    const uint64_t rows = layout->rows;
    const uint64_t groups = div_ceil(layout->columns, layout->block_columns);
    const Shape padded = SHAPE(rows, groups, layout->block_columns * bits / 8);
    if (recipe->is_transposed && layout->block_columns * bits % 8)
        return as_null(array_fail(recipe->codes, err, "its blocks of %" PRId64 " are not whole bytes", recipe->block));
    const Shape *codes_shape = recipe->is_transposed ? &padded : &recipe->codes->shape;
    if (!expect_elements(recipe->codes, TYPE_BIT(TYPE_U8), codes_shape, err))
        return NULL;
    if (!expect_elements(recipe->scales, TYPES_FLOAT, &SHAPE(rows, groups), err))
        return NULL;
    if (recipe->zeros) {
        if (!expect_elements(recipe->zeros, TYPE_BIT(TYPE_U8), &SHAPE(rows, div_ceil(groups * bits, 8)), err))
            return NULL;
        layout->shift_values = matrix_values_of(matrix, recipe->zeros, rows, groups, (Grouped){.bits = bits});
        if (!layout->shift_values)
            return NULL;
    }
    matrix_set_codes(matrix, recipe->codes->span, bits, NULL);
    layout->row_bits = recipe->codes->span.bytes / rows * 8;
    layout->formula = FORMULA_ZERO;
    layout->constant_shift = (float)(1U << (bits - 1));
    return matrix_tensor(matrix, bits == 2 ? "int2" : matrix_encoding(matrix));
}

/* Blocks run on across rows. */
static const Tensor *bnb4(Matrix *matrix, const Recipe *recipe)
{
    Grouped *layout = &matrix->layout;
    Error *err = matrix->quantized->err;
    if (!set_sizes(matrix, recipe))
        return NULL;
    layout->columns *= layout->rows;
    layout->rows = 1;
    layout->packing = PACK_HIGH_FIRST;
    matrix_set_codes(matrix, recipe->codes->span, 4, bnb4_tables[recipe->table]);
    if (!expect_elements(recipe->codes, TYPE_BIT(TYPE_U8), &SHAPE(div_ceil(layout->columns, 2)), err))
        return NULL;
    if (!expect_elements(recipe->scales, TYPES_FLOAT, &SHAPE(div_ceil(layout->columns, layout->block_columns)), err))
        return NULL;
    return matrix_tensor(matrix, recipe->table ? "nf4" : "fp4");
}

static const Tensor *make_weight(Matrix *matrix, const Recipe *recipe, bool *transposes)
{
    if (recipe->form == FORM_AFFINE)
        return affine(matrix, recipe, transposes);
    if (recipe->form == FORM_ROWS)
        return packed_rows(matrix, recipe);
    return bnb4(matrix, recipe);
}

unsigned onnx_rank_of(const Recipe *recipe)
{
    return recipe->form == FORM_AFFINE ? recipe->codes->shape.rank : 2;
}

bool onnx_add_weight(Model *model, Store *store, const Recipe *recipe, const char *name, bool transposes, Error *err)
{
    const Quantized quantized = {.model = model, .store = store, .err = err};
    Matrix matrix = {.quantized = &quantized, .stem = name};
    matrix.stored_bytes =
        recipe->codes->span.bytes + recipe->scales->span.bytes + (recipe->zeros ? recipe->zeros->span.bytes : 0);
    if (!parts_add_named(&matrix.parts, recipe->codes, "codes", &model->arena, err))
        return false;
    if (!parts_add_named(&matrix.parts, recipe->scales, "scales", &model->arena, err))
        return false;
    if (recipe->zeros && !parts_add_named(&matrix.parts, recipe->zeros, "zero_points", &model->arena, err))
        return false;
    if (recipe->is_transposed)
        transposes = !transposes;
    const Tensor *weight = make_weight(&matrix, recipe, &transposes);
    if (transposes)
        weight = derived_transpose(weight, &model->arena, err);
    if (!weight)
        return false;
    Tensor named = *weight;
    named.name = name;
    return matrix_add(&matrix, &named);
}

static bool transpose_array(Array *array, Arena *arena, Error *err)
{
    const uint64_t rows = array->shape.dims[0];
    const uint64_t columns = array->shape.dims[1];
    array->shape = SHAPE(columns, rows);
    if (array->type == TYPE_UNKNOWN || !array->span.bytes)
        return true;
    const uint64_t width = element_traits[array->type].bytes;
    array->span = strided_units(array->span, width, AXES({columns, 1}, {rows, columns}), arena, err);
    return array->span.source != NULL;
}

bool onnx_add_plain(Model *model, Array *array, const char *name, bool transposes, Error *err)
{
    List parts = {0};
    if (!parts_add_named(&parts, array, name, &model->arena, err))
        return false;
    if (transposes && !transpose_array(array, &model->arena, err))
        return false;
    Tensor *added = model_add_array(model, array, name, err);
    if (!added)
        return false;
    added->parts = parts;
    return true;
}

bool onnx_add_undecodable(Model *model, const Array *codes, const char *reason, Error *err)
{
    Tensor tensor = {
        .name = codes->name,
        .shape = codes->shape,
        .encoding = element_traits[codes->type].encoding,
        .stored_bytes = codes->span.bytes,
        .source = codes->span.source,
        .error = arena_printf(&model->arena, err, "%s", reason),
    };
    if (!tensor.error || !parts_add_named(&tensor.parts, codes, "codes", &model->arena, err))
        return false;
    return model_add(model, &tensor, err);
}
