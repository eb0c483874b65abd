/* FP8: an E4M3 matrix, or a stack of them, times a scale for each block, each row or the whole matrix.
 * The scale of P.weight is P.weight_scale_inv (which multiplies, despite its name), P.weight_scale, P.scale or, in
 * Mistral's own layout, P.qscale_weight. With GPTQModel's "weight_scale_semantics" it divides.
 * With a "moe_quant_algo", the routed experts are compressed-tensors' NVFP4. */
#include "formats/schemes/fp8.h"

#include <fnmatch.h>
#include <strings.h>

#include "base/text.h"
#include "formats/codecs/grouped.h"
#include "formats/schemes/common/quantized.h"
#include "formats/schemes/compressed_tensors/compressed_tensors.h"

#define CODE_TYPES (TYPE_BIT(TYPE_E4M3) | TYPE_BIT(TYPE_I8) | TYPE_BIT(TYPE_U8))

enum { DEFAULT_BLOCK = 128, MX_BLOCK = 32, NVFP4_GROUP = 16, SAMPLED_MODULES = 4, SAMPLED_SCALES = 16 };

typedef struct {
    int64_t block[2]; /* rows and columns; 0 for no blocks */
    bool divides;
    bool has_row_scales;
    bool blocks_vary; /* among modules; they then have no ragged edges */
} Settings;

/* MiMo quantizes its fused qkv_proj in a piece for each key head, and the blocks start again in each. */
static uint64_t pieces_of(const Model *model, const Tensor *tensor)
{
    const json_int_t heads = json_integer_value(json_member(model->config, "num_key_value_heads"));
    const bool is_in_pieces = json_string_is(json_member(model->config, "attention_projection_layout"), "fused_qkv") &&
                              text_ends_with(tensor->name, ".qkv_proj.weight") && tensor->shape.rank == 2 &&
                              heads > 0 && tensor->shape.dims[0] % (uint64_t)heads == 0;
    return is_in_pieces ? (uint64_t)heads : 1;
}

/* Sets the blocks, and returns the shape of their scales. A block of 0 rows or columns has the whole axis. */
static Shape try_blocks(Grouped *layout, const Shape *shape, uint64_t pieces, uint64_t rows, uint64_t columns)
{
    Shape grid = *shape;
    layout->matrix_rows = shape->dims[shape->rank - 2] / pieces;
    layout->block_rows = rows ? rows : layout->matrix_rows;
    layout->block_columns = columns ? columns : layout->columns;
    grid.dims[grid.rank - 2] = pieces * div_ceil(layout->matrix_rows, layout->block_rows);
    grid.dims[grid.rank - 1] = div_ceil(layout->columns, layout->block_columns);
    return grid;
}

static bool size_blocks_by_shape(Grouped *layout, const Shape *shape, TypeSet types, Error *err)
{
    const Array *scales = &layout->scales;
    if (!quantized_expect_rank(scales, types, shape->rank, err))
        return false;
    const uint64_t down = scales->shape.dims[shape->rank - 2];
    const uint64_t across = scales->shape.dims[shape->rank - 1];
    if (layout->matrix_rows % down || layout->columns % across ||
        (shape->rank == 3 && scales->shape.dims[0] != shape->dims[0]))
        return array_fail(scales, err, "its shape is %s; expected one that divides %s into whole blocks",
                          shape_text(&scales->shape).text, shape_text(shape).text);
    layout->block_rows = layout->matrix_rows / down;
    layout->block_columns = layout->columns / across;
    return true;
}

/* Whether there is an exponent for every 32 columns of each row. That occurs under any block size. */
static bool has_mx_scales(const Grouped *layout, const Shape *shape)
{
    Shape grid = *shape;
    grid.dims[grid.rank - 1] /= MX_BLOCK;
    return layout->scales.type == TYPE_E8M0 && layout->columns % MX_BLOCK == 0 &&
           shape_equal(&layout->scales.shape, &grid);
}

/* Edge blocks are cut short, so shapes cannot give the block size. */
static bool size_fp8_blocks(Grouped *layout, const Shape *shape, uint64_t pieces, const Settings *settings, Error *err)
{
    const TypeSet types = TYPES_FLOAT | TYPES_E8M0;
    const Shape *stored = &layout->scales.shape;
    const uint64_t rows = (uint64_t)settings->block[0];
    const uint64_t columns = (uint64_t)settings->block[1];
    if (settings->blocks_vary && stored->rank == shape->rank)
        return size_blocks_by_shape(layout, shape, types, err);
    Shape grid = try_blocks(layout, shape, 1, 0, 0);
    if (shape_elements(stored) == shape_elements(&grid))
        return array_expect(&layout->scales, types, NULL, err);
    grid = try_blocks(layout, shape, 1, 1, 0);
    Shape one_for_each_row = grid;
    one_for_each_row.rank--;
    if (settings->has_row_scales && (shape_equal(stored, &grid) || shape_equal(stored, &one_for_each_row)))
        return array_expect(&layout->scales, types, NULL, err);
    grid = try_blocks(layout, shape, pieces, rows, columns);
    if (!shape_equal(stored, &grid))
        grid = try_blocks(layout, shape, 1, rows, columns);
    if (!shape_equal(stored, &grid) && has_mx_scales(layout, shape))
        grid = try_blocks(layout, shape, 1, 1, MX_BLOCK);
    return array_expect(&layout->scales, types, &grid, err);
}

/* Some experts are FP4, two to a byte, in blocks that the config does not describe. Unsigned bytes could be anything,
 * so they must be in MX blocks. */
static bool size_fp4_blocks(Grouped *layout, const Shape *shape, const Array *codes, Error *err)
{
    if (codes->type == TYPE_I8)
        return size_blocks_by_shape(layout, shape, TYPES_E8M0, err);
    const Shape grid = try_blocks(layout, shape, 1, 1, MX_BLOCK);
    return array_expect(&layout->scales, TYPES_E8M0, &grid, err);
}

/* The largest code of a block is 448, so a factor is far below 1, and a divisor far above. */
static bool contradicts_config(const Array *scales, const Settings *settings, bool *contradicts, Error *err)
{
    float values[SAMPLED_SCALES];
    const uint64_t count = min_u64(shape_elements(&scales->shape), SAMPLED_SCALES);
    if (!array_read_float_range(scales, 0, count, values, err))
        return false;
    *contradicts = true;
    for (uint64_t i = 0; i < count; i++)
        *contradicts &= settings->divides ? values[i] < 1.0F / 8 : values[i] > 8;
    return true;
}

/* Scales either multiply or divide. Where the config's way gives weights in the thousands, it is the other. */
static bool check_direction(const Quantized *quantized, Settings *settings)
{
    unsigned sampled = 0;
    list_each (const Array, array, &quantized->store->arrays) {
        const bool is_scales = !fnmatch("*@(.weight_scale|_scale_inv|.qscale_weight)", array->name, FNM_EXTMATCH);
        if (!is_scales || array->is_taken || !(TYPES_FLOAT & TYPE_BIT(array->type)) || !array->span.bytes)
            continue;
        bool contradicts;
        if (!contradicts_config(array, settings, &contradicts, quantized->err))
            return false;
        if (!contradicts)
            return true;
        sampled++;
        if (sampled == SAMPLED_MODULES)
            break;
    }
    if (!sampled)
        return true;
    settings->divides = !settings->divides;
    return model_warn(quantized->model, quantized->err, "mislabelled_scales",
                      "by the config the scales would give weights in the thousands, so they are taken to %s",
                      settings->divides ? "divide" : "multiply");
}

static bool add_scaled(const Quantized *quantized, const Array *codes, const Array *scales, Settings *settings)
{
    Error *err = quantized->err;
    const unsigned rank = codes->shape.rank == 3 ? 3 : 2;
    if (!quantized_expect_rank(codes, CODE_TYPES, rank, err))
        return false;
    const bool is_fp4 = codes->type != TYPE_E4M3;
    Tensor tensor = {.name = codes->name, .shape = codes->shape, .encoding = is_fp4 ? "mxfp4" : "fp8"};
    if (is_fp4)
        tensor.shape.dims[rank - 1] *= 2;
    Grouped layout = {
        .rows = codes->span.bytes / codes->shape.dims[rank - 1],
        .columns = tensor.shape.dims[rank - 1],
        .matrix_rows = tensor.shape.dims[rank - 2],
        .codes = codes->span,
        .bits = is_fp4 ? 4 : 8,
        .kind = is_fp4 ? CODE_TABLE : CODE_E4M3,
        .table = e2m1_table,
        .formula = settings->divides ? FORMULA_DIVIDE : FORMULA_SCALE,
        .scales = quantized_scales(scales),
    };
    const bool has_blocks =
        is_fp4 ? size_fp4_blocks(&layout, &tensor.shape, codes, err)
               : size_fp8_blocks(&layout, &tensor.shape, pieces_of(quantized->model, &tensor), settings, err);
    return has_blocks && grouped_add(quantized->model, &tensor, &layout, err);
}

static bool add_module(const Quantized *quantized, const char *module, const Array *scales, void *settings)
{
    const Array *codes = store_take(quantized->store, module, ".weight", CODE_TYPES, NULL, quantized->err);
    return codes && add_scaled(quantized, codes, scales, settings);
}

static bool add_stacked_experts(const Quantized *quantized, const char *name, const Array *scales, void *settings)
{
    const Array *codes = store_take(quantized->store, name, "", CODE_TYPES, NULL, quantized->err);
    store_take_optional(quantized->store, name, "_activation_scale");
    return codes && add_scaled(quantized, codes, scales, settings);
}

/* Norms and routers have a parameter named "scale" too. One that scales no codes is given back, to be checked like
 * every other array that is left. */
static bool add_if_scaled(const Quantized *quantized, const char *module, const Array *scales, void *settings)
{
    const Array *codes = store_find(quantized->store, module, ".weight");
    const TypeSet types = TYPES_E8M0 & TYPE_BIT(scales->type) ? CODE_TYPES : CODE_TYPES & ~TYPE_BIT(TYPE_U8);
    if (codes && !codes->is_taken && types & TYPE_BIT(codes->type))
        return add_module(quantized, module, scales, settings);
    store_find(quantized->store, module, ".scale")->is_taken = false;
    return true;
}

static bool add_mistral_module(const Quantized *quantized, const char *module, const Array *scales, void *settings)
{
    if (!add_module(quantized, module, scales, settings))
        return false;
    if (!quantized->model->config || !text_starts_with(module, "layers."))
        return true;
    return model_withhold_checkpoint(quantized->model, quantized->err,
                                     "%s has Mistral's own name and row order, not those of config.json's model",
                                     module);
}

static bool parse_settings(const json_t *json, Settings *settings, Error *err)
{
    static const char *const semantics[] = {"inverse", NULL};
    static const char *const methods[] = {"row", "block", "tensor", NULL};
    static const char *const stored_as[] = {"mxfp4", "fp4", "fp8", "mxfp8", NULL};
    const char *method = json_string_value(json_member(json, "quant_method"));
    const bool is_mx = method && !strcasecmp(method, "mxfp8");
    if (is_mx)
        *settings = (Settings){.block = {1, MX_BLOCK}};
    else if (json_is_null(json_object_get(json, "weight_block_size")))
        *settings = (Settings){0};
    else
        *settings = (Settings){.block = {DEFAULT_BLOCK, DEFAULT_BLOCK}};
    settings->divides = json_member(json, "weight_scale_semantics") || json_member(json, "weight_scale_method");
    settings->has_row_scales =
        settings->divides || json_member(json, "packing_format") || json_member(json, "autoround_version");
    settings->blocks_vary = settings->divides && json_object_size(json_member(json, "dynamic"));
    if (!settings_expect_word(json, "weight_scale_semantics", semantics, err))
        return false;
    if (!settings_expect_word(json, "weight_scale_method", methods, err))
        return false;
    if (!settings_expect_word(json, "store_dtype", stored_as, err))
        return false;
    if (!settings_expect_word(json, "expert_dtype", stored_as, err))
        return false;
    if (!json_member(json, "weight_block_size"))
        return true;
    return json_get_ints(json, "weight_block_size", 1, LIMIT_ELEMENTS, 2, settings->block, err);
}

bool fp8_take_modules(const Quantized *quantized)
{
    Settings settings;
    if (!parse_settings(quantized->settings, &settings, quantized->err))
        return quantized_blame_settings(quantized);
    quantized_omit_runtime_scales(quantized);
    if (!check_direction(quantized, &settings))
        return false;
    if (!quantized_each(quantized, ".weight_scale_inv", add_module, &settings))
        return false;
    if (!quantized_each(quantized, ".weight_scale", add_module, &settings))
        return false;
    if (!quantized_each(quantized, ".qscale_weight", add_mistral_module, &settings))
        return false;
    if (!quantized_each(quantized, "_scale_inv", add_stacked_experts, &settings))
        return false;
    return quantized_each(quantized, ".scale", add_if_scaled, &settings);
}

/* Here "group_size" describes the experts alone. */
static bool check_expert_settings(const json_t *json, Error *err)
{
    static const char *const algorithms[] = {"NVFP4", NULL};
    static const char *const formats[] = {"nvfp4-pack-quantized", NULL};
    if (!settings_expect_word(json, "moe_quant_algo", algorithms, err))
        return false;
    if (!settings_expect_word(json, "moe_quant_format", formats, err))
        return false;
    int64_t group;
    return json_get_int_or(json, "group_size", NVFP4_GROUP, NVFP4_GROUP, NVFP4_GROUP, &group, err);
}

static bool take(const Quantized *quantized)
{
    if (json_member(quantized->settings, "moe_quant_algo") || json_member(quantized->settings, "moe_quant_format")) {
        if (!check_expert_settings(quantized->settings, quantized->err))
            return quantized_blame_settings(quantized);
        if (!compressed_take_nvfp4_modules(quantized))
            return false;
    }
    return fp8_take_modules(quantized);
}

static bool is_mistral_scale(const Array *array)
{
    return text_ends_with(array->name, ".qscale_weight");
}

const Scheme fp8_scheme = {
    .name = "fp8",
    .title = "FP8",
    .alias = "mxfp8",
    .signs = {{"_scale_inv", TYPES_ANY}},
    .known_settings =
        FP8_BLOCK_SETTINGS " weight_scale_method weight_scale_semantics format checkpoint_format bits group_size sym "
                           "desc_act data_type dynamic is_checkpoint_fp8_serialized moe_quant_algo moe_quant_format",
    .overrides_key = "dynamic",
    .known_overrides = "weight_block_size weight_scale_method format fmt bits",
    .take = take,
    .describes_itself = is_mistral_scale,
    .code_types = TYPES_INTEGER | TYPES_FP8,
};
