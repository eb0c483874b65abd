/* FP8: an E4M3 matrix, or a stack of them, times a scale for each block or for the whole matrix.
 * The scale of P.weight is P.weight_scale_inv (which multiplies, despite its name), P.weight_scale or P.scale. */
#include "formats/codecs/grouped.h"
#include "formats/quantized.h"

#define CODE_TYPES (TYPE_BIT(TYPE_E4M3) | TYPE_BIT(TYPE_I8))

typedef struct {
    int64_t rows, columns; /* 0 for a scale to each matrix */
} BlockSize;

/* Edge blocks are cut short, so shapes cannot give the block size. */
static bool size_fp8_blocks(Grouped *layout, const Shape *shape, const BlockSize *block, Error *err)
{
    const uint64_t count = shape_elements(&layout->scales.shape);
    const bool is_whole = !block->rows || count == layout->rows / layout->plane_rows;
    layout->block_rows = is_whole ? layout->plane_rows : (uint64_t)block->rows;
    layout->block_columns = is_whole ? layout->columns : (uint64_t)block->columns;
    Shape grid = *shape;
    grid.dims[grid.rank - 2] = div_ceil(layout->plane_rows, layout->block_rows);
    grid.dims[grid.rank - 1] = div_ceil(layout->columns, layout->block_columns);
    const bool fits = is_whole && count == shape_elements(&grid);
    return array_expect(&layout->scales, TYPES_FLOAT | TYPES_E8M0, fits ? NULL : &grid, err);
}

/* DeepSeek-V4's experts are FP4, two to a byte, in blocks that the config does not describe. */
static bool size_fp4_blocks(Grouped *layout, const Shape *shape, Error *err)
{
    const Array *scales = &layout->scales;
    if (!quantized_expect_rank(scales, TYPES_E8M0, shape->rank, err))
        return false;
    const uint64_t down = scales->shape.dims[shape->rank - 2], across = scales->shape.dims[shape->rank - 1];
    if (layout->plane_rows % down || layout->columns % across ||
        (shape->rank == 3 && scales->shape.dims[0] != shape->dims[0]))
        return array_fail(scales, err, "its shape is %s; expected one that divides %s into whole blocks",
                          shape_text(&scales->shape).text, shape_text(shape).text);
    layout->block_rows = layout->plane_rows / down;
    layout->block_columns = layout->columns / across;
    return true;
}

static bool add_scaled(const Quantized *quantized, const Array *codes, const Array *scales, const BlockSize *block)
{
    Error *err = quantized->err;
    const unsigned rank = codes->shape.rank == 3 ? 3 : 2;
    if (!quantized_expect_rank(codes, CODE_TYPES, rank, err))
        return false;
    const bool is_fp4 = codes->type == TYPE_I8;
    Tensor tensor = {codes->name, codes->shape, is_fp4 ? "mxfp4" : "fp8"};
    tensor.shape.dims[rank - 1] *= is_fp4 ? 2 : 1;
    Grouped layout = {
        .rows = codes->span.bytes / codes->shape.dims[rank - 1],
        .columns = tensor.shape.dims[rank - 1],
        .plane_rows = tensor.shape.dims[rank - 2],
        .codes = codes->span,
        .bits = is_fp4 ? 4 : 8,
        .kind = is_fp4 ? CODE_TABLE : CODE_E4M3,
        .table = e2m1_table,
        .scales = quantized_scales(scales),
    };
    return (is_fp4 ? size_fp4_blocks(&layout, &tensor.shape, err)
                   : size_fp8_blocks(&layout, &tensor.shape, block, err)) &&
           grouped_add(quantized->model, &tensor, &layout, err);
}

static bool add_module(const Quantized *quantized, const char *module, const Array *scales, void *block)
{
    const Array *codes = store_take(quantized->store, module, ".weight", CODE_TYPES, NULL, quantized->err);
    return codes && add_scaled(quantized, codes, scales, block);
}

static bool add_stacked_experts(const Quantized *quantized, const char *name, const Array *scales, void *block)
{
    const Array *codes = store_take(quantized->store, name, "", CODE_TYPES, NULL, quantized->err);
    store_take_optional(quantized->store, name, "_activation_scale");
    return codes && add_scaled(quantized, codes, scales, block);
}

/* Norms and routers have a parameter of this name too. */
static bool add_if_scaled(const Quantized *quantized, const char *module, const Array *scales, void *block)
{
    const Array *codes = store_find(quantized->store, module, ".weight");
    if (codes && !codes->is_taken && CODE_TYPES & TYPE_BIT(codes->type))
        return add_module(quantized, module, scales, block);
    return model_add_array(quantized->model, store_find(quantized->store, module, ".scale"), scales->name,
                           quantized->err);
}

static bool take(const Quantized *quantized)
{
    int64_t size[2] = {0};
    if (json_member(quantized->settings, "weight_block_size") &&
        !json_get_ints(quantized->settings, "weight_block_size", 1, LIMIT_ELEMENTS, 2, size, quantized->err))
        return quantized_blame_settings(quantized);
    BlockSize block = {size[0], size[1]};
    quantized_omit_runtime_scales(quantized);
    return quantized_each(quantized, ".weight_scale_inv", add_module, &block) &&
           quantized_each(quantized, ".weight_scale", add_module, &block) &&
           quantized_each(quantized, "_scale_inv", add_stacked_experts, &block) &&
           quantized_each(quantized, ".scale", add_if_scaled, &block);
}

const Scheme fp8_scheme = {
    .name = "fp8",
    .title = "FP8",
    .signs = {{"_scale_inv", TYPES_ANY}},
    .take = take,
    .code_types = TYPES_INTEGER | TYPES_FP8,
};
