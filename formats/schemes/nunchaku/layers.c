/* W = Q / smooth + up * down. Every shape is nominal: docs/formats/nunchaku.md has the true orders, which the views
 * here undo. */
#include "formats/schemes/nunchaku/layers.h"

#include "formats/schemes/gemv.h"
#include "tensor/derived.h"

enum { TILE = 128, INT4_GROUP = 64, FP4_GROUP = 16, FRAGMENT = 16, MAX_PARTS = 6 };

static const char *either(const Matrix *matrix, const char *suffix, const char *other)
{
    return matrix_part(matrix, other) && !matrix_part(matrix, suffix) ? other : suffix;
}

/* Each 16 elements are stored in the order 0 1 8 9 2 3 10 11... */
static const Array *take_vector(Matrix *matrix, const char *suffix, uint64_t count)
{
    const Array vector = matrix_view(matrix, matrix_take(matrix, suffix, TYPES_FLOAT, &SHAPE(count)), SHAPE(count),
                                     AXES({count / 16, 16}, {2, 2}, {4, 4}, {2, 1}));
    if (!vector.span.source)
        return NULL;
    return arena_copy(matrix_arena(matrix), &vector, sizeof vector, matrix->quantized->err);
}

static bool take_codes(Matrix *matrix, bool is_fp4)
{
    Grouped *layout = &matrix->layout;
    Error *err = matrix->quantized->err;
    if (!matrix_take_nibbles(matrix, ".qweight", TYPE_BIT(TYPE_I8), is_fp4 ? e2m1_table : int4_table))
        return false;
    const uint64_t rows = layout->rows;
    const uint64_t columns = layout->columns;
    const uint64_t down = rows / TILE;
    const uint64_t across = columns / 64;
    if (rows % TILE || columns % TILE)
        return array_fail(matrix_part(matrix, ".qweight"), err, "it holds a weight of %s; expected multiples of %d",
                          shape_text(&matrix->shape).text, TILE);
    layout->block_columns = is_fp4 ? FP4_GROUP : INT4_GROUP;
    const uint64_t groups = columns / layout->block_columns;
    const Array *scales =
        matrix_take(matrix, ".wscales", is_fp4 ? TYPE_BIT(TYPE_E4M3) : TYPES_FLOAT, &SHAPE(groups, rows));
    layout->scales = matrix_view(matrix, scales, SHAPE(rows, groups),
                                 is_fp4 ? AXES({down, 512 * across}, {4, 4}, {4, 16}, {8, 64}, {across, 512}, {4, 1})
                                        : AXES({down, 128 * across}, {8, 16}, {2, 2}, {4, 4}, {2, 1}, {across, 128}));
    const Stride *words = AXES({down, 1024 * across}, {8, 128}, {2, 2}, {8, 16}, {across, 1024}, {2, 1}, {4, 4});
    if (!layout->scales.span.source)
        return false;
    layout->codes = strided_units(layout->codes, sizeof(uint32_t), words, matrix_arena(matrix), err);
    return layout->codes.source;
}

/* Multiplies by the scale of the whole tensor and by those of its rows, where the module has them. */
static const Tensor *apply_outer_scales(Matrix *matrix, const Tensor *residual)
{
    Arena *arena = matrix_arena(matrix);
    Error *err = matrix->quantized->err;
    const Array *scale = matrix_part(matrix, ".wtscale");
    if (residual && scale) {
        const bool is_single = shape_elements(&scale->shape) == 1;
        if (!matrix_take(matrix, ".wtscale", TYPES_FLOAT, is_single ? NULL : &SHAPE(1)))
            return NULL;
        residual = derived_product(residual, scale, arena, err);
    }
    if (!residual || !matrix_part(matrix, ".wcscales"))
        return residual;
    const Array *row_scales = take_vector(matrix, ".wcscales", matrix->layout.rows);
    if (!row_scales)
        return NULL;
    return derived_product(residual, row_scales, arena, err);
}

static const Tensor *take_residual(Matrix *matrix, bool is_fp4)
{
    store_take_optional(matrix->quantized->store, matrix->stem, ".smooth_orig");
    store_take_optional(matrix->quantized->store, matrix->stem, ".smooth_factor_orig");
    if (!take_codes(matrix, is_fp4))
        return NULL;
    const Tensor *grouped = matrix_tensor(matrix, is_fp4 ? "nunchaku_nvfp4" : "nunchaku_int4");
    const Tensor *residual = apply_outer_scales(matrix, grouped);
    if (!residual)
        return NULL;
    const Array *factors = take_vector(matrix, either(matrix, ".smooth", ".smooth_factor"), matrix->layout.columns);
    if (!factors)
        return NULL;
    return derived_by_columns(residual, factors, true, matrix_arena(matrix), matrix->quantized->err);
}

/* Both factors are tiles of 16 by 16, along the rank and then along their other axis. */
static const Tensor *add_low_rank(Matrix *matrix, const Tensor *residual)
{
    Arena *arena = matrix_arena(matrix);
    Error *err = matrix->quantized->err;
    const char *up_suffix = either(matrix, ".lora_up", ".proj_up");
    const char *down_suffix = either(matrix, ".lora_down", ".proj_down");
    const Array *found = matrix_part(matrix, up_suffix);
    if (!found && !matrix_part(matrix, down_suffix))
        return residual;
    const uint64_t rows = matrix->layout.rows;
    const uint64_t columns = matrix->layout.columns;
    const uint64_t rank = found ? round_up(found->shape.dims[1], FRAGMENT) : 0;
    const Array *up = matrix_take(matrix, up_suffix, TYPES_FLOAT, &SHAPE(rows, rank));
    if (!up)
        return NULL;
    const Array *down = matrix_take(matrix, down_suffix, TYPES_FLOAT, &SHAPE(columns, rank));
    if (!down)
        return NULL;
    if (!rank)
        return residual;
    const Array left =
        matrix_view(matrix, up, SHAPE(rows, rank),
                    AXES({rows / 16, 16 * rank}, {2, 4}, {8, 32}, {rank / 16, 256}, {2, 2}, {4, 8}, {2, 1}));
    const Array right =
        matrix_view(matrix, down, SHAPE(rank, columns),
                    AXES({rank / 16, 256}, {2, 4}, {8, 32}, {columns / 16, 16 * rank}, {2, 2}, {4, 8}, {2, 1}));
    return derived_low_rank(residual, derived_floats(&left, arena, err), derived_floats(&right, arena, err), 1, arena,
                            err);
}

static bool set_weight(const Matrix *matrix, const Tensor *weight, NunchakuLayer *layer)
{
    if (!weight)
        return false;
    Tensor *counted = tensor_keep(weight, matrix_arena(matrix), matrix->quantized->err);
    if (!counted)
        return false;
    matrix_account(matrix, counted);
    layer->weight = counted;
    return true;
}

bool nunchaku_take_linear(Matrix *matrix, NunchakuLayer *layer)
{
    const bool is_fp4 = matrix_part_is(matrix, ".wscales", TYPE_BIT(TYPE_E4M3));
    const Tensor *residual = take_residual(matrix, is_fp4);
    *layer = (NunchakuLayer){.residual = is_fp4 ? NULL : residual};
    if (!residual || !set_weight(matrix, add_low_rank(matrix, residual), layer))
        return false;
    if (!matrix_part(matrix, ".bias"))
        return true;
    const Array *bias = take_vector(matrix, ".bias", matrix->layout.rows);
    layer->bias = derived_floats(bias, matrix_arena(matrix), matrix->quantized->err);
    return layer->bias;
}

/* The second part is a scale, and so is the last but one. The writer added 1 to their biases. */
static const Tensor *take_interleaved_bias(Matrix *matrix, uint64_t parts)
{
    Arena *arena = matrix_arena(matrix);
    Error *err = matrix->quantized->err;
    const uint64_t rows = matrix->layout.rows;
    const uint64_t length = rows / parts;
    const Array stored = matrix_view(matrix, matrix_take(matrix, ".bias", TYPES_FLOAT, &SHAPE(rows)),
                                     SHAPE(parts, length), AXES({parts, 1}, {length, parts}));
    const Tensor *all = derived_floats(&stored, arena, err);
    const Tensor *each[MAX_PARTS];
    for (uint64_t i = 0; i < parts; i++) {
        each[i] = derived_slice(all, i, arena, err);
        const bool is_scale = parts > 1 && (i == 1 || i + 2 == parts);
        if (is_scale)
            each[i] = derived_sum(each[i], -1, arena, err);
    }
    return derived_join(each, parts, 1, &SHAPE(rows), arena, err);
}

bool nunchaku_take_modulation(Matrix *matrix, uint64_t parts, NunchakuLayer *layer)
{
    Error *err = matrix->quantized->err;
    *layer = (NunchakuLayer){0};
    if (!gemv_describe_fast(matrix, INT4_GROUP, ".wscales", ".wzeros"))
        return false;
    const uint64_t rows = matrix->layout.rows;
    if (rows % parts)
        return array_fail(matrix_part(matrix, ".qweight"), err,
                          "it has %" PRIu64 " outputs; expected %" PRIu64 " equal parts", rows, parts);
    const Tensor *weight = matrix_tensor(matrix, "awq4_gemv_fast");
    if (parts > 1)
        weight = derived_permute(weight, &SHAPE(rows / parts, parts, matrix->layout.columns), 0, &matrix->shape,
                                 matrix_arena(matrix), err);
    if (!set_weight(matrix, weight, layer))
        return false;
    if (!matrix_part(matrix, ".bias"))
        return true;
    layer->bias = take_interleaved_bias(matrix, parts);
    return layer->bias;
}
