/* compressed-tensors: W[r, c] = (x - zero point) * scale, where the stored dtypes say what x is.
 *
 *   weight_packed  I32 [R, words]  x + 2^(b - 1), in b bits; weight_shape holds R and C
 *   weight_packed  U8 [R, C / 2]   E2M1, low nibble first; MXFP4 with E8M0 scales, NVFP4 with E4M3 ones
 *   weight         I8 or E4M3 [R, C]
 *
 * Symmetric codes of a byte or a nibble may have a first axis of experts, as their scales then do. */
#include "formats/schemes/compressed_tensors/compressed_tensors.h"

#include <string.h>

#include "formats/schemes/common/quantized.h"
#include "formats/schemes/compressed_tensors/bitmask.h"
#include "formats/schemes/compressed_tensors/scales.h"

#define BYTE_CODES (TYPE_BIT(TYPE_I8) | TYPE_BIT(TYPE_E4M3))

typedef struct {
    ElementType codes;
    TypeSet scales;
    const char *encoding; /* NULL if the scheme gives the width */
    unsigned bits;
    CodeKind kind;
    bool needs_global_scale;
} StoredForm;

static const StoredForm stored_forms[] = {
    {TYPE_I32, TYPES_FLOAT, NULL, 0, CODE_UNSIGNED},
    {TYPE_I8, TYPES_FLOAT, "int8", 8, CODE_SIGNED_BYTE},
    {TYPE_E4M3, TYPES_FLOAT, "fp8", 8, CODE_E4M3},
    {TYPE_E4M3, TYPES_E8M0, "mxfp8", 8, CODE_E4M3},
    {TYPE_U8, TYPES_E8M0, "mxfp4", 4, CODE_TABLE},
    {TYPE_U8, TYPE_BIT(TYPE_E4M3), "nvfp4", 4, CODE_TABLE, .needs_global_scale = true},
};
static const char *const int_encodings[] = {NULL, "int1", "int2", "int3", "int4", "int5", "int6", "int7", "int8"};

/* A module's arrays; the last three are optional. */
typedef struct {
    const char *name;
    const Array *codes, *scales, *zero_points, *g_idx, *global_scale;
    const StoredForm *form;
    const Array *stack, *stacked_scales; /* if set, `codes` and `scales` are their first matrices */
} Module;

static bool find_form(Module *module, Error *err)
{
    TypeSet allowed = 0;
    for (const StoredForm *form = stored_forms; form < stored_forms + COUNT_OF(stored_forms); form++) {
        const TypeSet scales = form->codes == module->codes->type ? form->scales : 0;
        if (scales & TYPE_BIT(module->scales->type))
            module->form = form;
        allowed |= scales;
    }
    return array_expect(module->scales, allowed, NULL, err) && module->form;
}

static bool read_shape(const Quantized *quantized, const Module *module, Grouped *layout)
{
    const Shape *stored = &module->codes->shape;
    layout->rows = stored->dims[0];
    layout->row_bits = module->codes->span.bytes / layout->rows * 8;
    if (module->form->bits) {
        layout->columns = layout->row_bits / module->form->bits;
        store_take_optional(quantized->store, module->name, ".weight_shape");
        return true;
    }
    int64_t dims[2];
    const Array *shape = store_take(quantized->store, module->name, ".weight_shape", TYPES_ANY, NULL, quantized->err);
    if (!shape || !array_read_ints(shape, 2, dims, quantized->err))
        return false;
    layout->columns = (uint64_t)dims[1];
    if ((uint64_t)dims[0] != layout->rows || dims[1] <= 0 || layout->columns > layout->row_bits)
        return array_fail(shape, quantized->err,
                          "it is [%" PRId64 ", %" PRId64 "]; expected a shape that packs into %s", dims[0], dims[1],
                          shape_text(stored).text);
    return true;
}

static uint64_t words_for(const Grouped *layout, uint64_t codes)
{
    return div_ceil(code_position(layout->bits, layout->packing, codes - 1) + layout->bits, 32);
}

/* Up to version 0.17 no code crossed a word. The version decides only where a row is as long either way. */
static bool fit_packing(const CompressedConfig *config, Grouped *layout)
{
    const bool attempts[] = {config->packs_across_words, !config->packs_across_words};
    for (size_t i = 0; i < COUNT_OF(attempts); i++) {
        const bool across_words = 32 % layout->bits == 0 || attempts[i];
        layout->packing = across_words ? PACK_LOW_FIRST : PACK_WHOLE_WORDS;
        if (words_for(layout, layout->columns) * 32 == layout->row_bits)
            return true;
    }
    return false;
}

static uint64_t block_size(int64_t configured, uint64_t axis)
{
    return configured ? min_u64((uint64_t)configured, axis) : axis;
}

static Shape block_grid(const Grouped *layout)
{
    return SHAPE(div_ceil(layout->rows, layout->block_rows), div_ceil(layout->columns, layout->block_columns));
}

static bool has_grid_shape(const Array *array, const Grouped *layout)
{
    const Shape grid = block_grid(layout);
    return shape_equal(&array->shape, &grid) || (shape_elements(&array->shape) == 1 && shape_elements(&grid) == 1);
}

/* Whether the scheme gives the module's dtypes and shapes. */
static bool fit_scheme(const CompressedConfig *config, const WeightScheme *scheme, const Module *module,
                       Grouped *layout)
{
    const StoredForm *form = module->form;
    const bool is_float = form->kind == CODE_E4M3 || form->kind == CODE_TABLE;
    if (scheme->bits < 1 || scheme->bits > 8 || scheme->is_float != is_float ||
        (is_float && scheme->bits != form->bits))
        return false;
    const bool is_packed = !form->bits;
    layout->bits = is_packed ? (unsigned)scheme->bits : form->bits;
    layout->block_rows = block_size(scheme->block_rows, layout->rows);
    layout->block_columns = block_size(scheme->block_columns, layout->columns);
    if (is_packed && !fit_packing(config, layout))
        return false;
    return has_grid_shape(module->scales, layout);
}

static const char *missing_part(const WeightScheme *scheme, const Module *module)
{
    if (module->form->needs_global_scale && !module->global_scale)
        return "weight_global_scale";
    if (!scheme->is_symmetric && !module->zero_points)
        return "weight_zero_point";
    return scheme->is_scattered && !module->g_idx ? "weight_g_idx" : NULL;
}

/* Config groups target modules by regular expression and by class. qfs does not match those, but takes the schemes
 * that fit the module's shapes. */
static bool choose_scheme(const CompressedConfig *config, const Module *module, Grouped *layout, Error *err)
{
    const char *missing = NULL;
    bool is_chosen = false;
    for (const WeightScheme *scheme = config->schemes; scheme < config->schemes + config->scheme_count; scheme++) {
        Grouped fitted = *layout;
        if (!fit_scheme(config, scheme, module, &fitted))
            continue;
        missing = missing_part(scheme, module);
        if (missing)
            continue;
        if (is_chosen && (fitted.bits != layout->bits || fitted.block_rows != layout->block_rows ||
                          fitted.block_columns != layout->block_columns))
            return array_fail(module->codes, err, "several config groups fit its shapes, and they disagree");
        *layout = fitted;
        is_chosen = true;
    }
    if (is_chosen)
        return true;
    if (missing)
        return array_fail(module->codes, err, "%s.%s is missing", module->name, missing);
    return array_fail(module->codes, err,
                      "it is %s %s for a weight of %s, with scales of %s; expected what one of the config groups gives",
                      element_traits[module->codes->type].name, shape_text(&module->codes->shape).text,
                      shape_text(&SHAPE(layout->rows, layout->columns)).text, shape_text(&module->scales->shape).text);
}

static bool check_zero_points(const Module *module, const Grouped *layout, Error *err)
{
    const Array *zeros = module->zero_points;
    const TypeSet others =
        layout->kind == CODE_UNSIGNED ? TYPE_BIT(TYPE_I32) : TYPES_FLOAT | TYPE_BIT(TYPE_E4M3) | TYPE_BIT(TYPE_U8);
    Shape shape = block_grid(layout);
    if (zeros->type == TYPE_I32)
        shape.dims[0] = words_for(layout, shape.dims[0]);
    const bool fits = zeros->type != TYPE_I32 && has_grid_shape(zeros, layout);
    return array_expect(zeros, TYPE_BIT(TYPE_I8) | others, fits ? NULL : &shape, err);
}

static bool describe_scales(const Module *module, Grouped *layout, Arena *arena, Error *err)
{
    CompressedScales *parts = arena_new(arena, CompressedScales, err);
    if (!parts)
        return false;
    if (module->zero_points) {
        if (!check_zero_points(module, layout, err))
            return false;
        parts->zero_points = *module->zero_points;
    }
    if (module->global_scale) {
        parts->global_scale = *module->global_scale;
        const bool is_single = shape_elements(&parts->global_scale.shape) == 1;
        if (!array_expect(&parts->global_scale, TYPES_FLOAT, is_single ? NULL : &SHAPE(1), err))
            return false;
    }
    parts->blocks_across = block_grid(layout).dims[1];
    layout->scales = quantized_scales(module->scales);
    layout->constant_shift = layout->kind == CODE_UNSIGNED ? (float)(1U << (layout->bits - 1)) : 0;
    layout->formula = layout->kind == CODE_UNSIGNED || module->zero_points ? FORMULA_ZERO : FORMULA_SCALE;
    layout->context = parts;
    layout->load = compressed_scales_load;
    layout->load_bytes = compressed_scales_bytes(layout);
    return true;
}

static bool describe_column_order(const Array *g_idx, Grouped *layout, Arena *arena, Error *err)
{
    if (layout->block_rows > 1)
        return array_fail(g_idx, err, "the weight's scales span rows; expected the strategy group");
    if (!array_expect(g_idx, TYPE_BIT(TYPE_I32), &SHAPE(layout->columns), err))
        return false;
    const GroupIndex index = {
        .columns = layout->columns,
        .groups = block_grid(layout).dims[1],
        .group_columns = layout->block_columns,
        .stored = *g_idx,
        .may_be_unfilled = true,
    };
    layout->scattered = arena_copy(arena, &index, sizeof index, err);
    return layout->scattered;
}

static bool add_compressed(const Quantized *quantized, const CompressedConfig *config, Module *module)
{
    Arena *arena = &quantized->model->arena;
    Error *err = quantized->err;
    if (config->is_dense)
        return array_fail(module->codes, err, "it holds codes; expected floats, since the config's format is dense");
    if (!find_form(module, err))
        return false;
    Grouped layout = {.codes = module->codes->span, .kind = module->form->kind, .table = e2m1_table};
    if (!read_shape(quantized, module, &layout))
        return false;
    if (!choose_scheme(config, module, &layout, err))
        return false;
    if (!describe_scales(module, &layout, arena, err))
        return false;
    if (module->g_idx && !describe_column_order(module->g_idx, &layout, arena, err))
        return false;
    Tensor tensor = {
        .name = arena_printf(arena, err, "%s.weight", module->name),
        .shape = SHAPE(layout.rows, layout.columns),
        .encoding = module->form->encoding ? module->form->encoding : int_encodings[layout.bits],
    };
    if (module->stack) {
        tensor.shape = SHAPE(module->stack->shape.dims[0], layout.rows, layout.columns);
        layout.matrix_rows = layout.rows;
        layout.rows *= tensor.shape.dims[0];
        layout.codes = module->stack->span;
        layout.scales = quantized_scales(module->stacked_scales);
    }
    const Array *const extras[] = {module->zero_points, module->g_idx, module->global_scale};
    for (size_t i = 0; i < COUNT_OF(extras); i++)
        tensor.stored_bytes += extras[i] ? extras[i]->span.bytes : 0;
    return grouped_add(quantized->model, &tensor, &layout, err);
}

static Array first_of(const Array *stack)
{
    Array first = *stack;
    first.shape.rank--;
    memmove(first.shape.dims, first.shape.dims + 1, first.shape.rank * sizeof *first.shape.dims);
    first.span.bytes /= stack->shape.dims[0];
    return first;
}

static bool add_stack(const Quantized *quantized, const CompressedConfig *config, Module *module)
{
    const Array *stack = module->codes;
    const Array *scales = module->scales;
    if (!quantized_expect_rank(stack, BYTE_CODES | TYPE_BIT(TYPE_U8), 3, quantized->err))
        return false;
    if (module->zero_points || module->g_idx)
        return array_fail_as(stack, quantized->err, ERROR_UNSUPPORTED,
                             "it is a stack with zero points or an activation order; expected rank 2");
    if (!scales->shape.rank || scales->shape.dims[0] != stack->shape.dims[0])
        return array_fail(scales, quantized->err, "its shape is %s; expected a first axis as in %s",
                          shape_text(&scales->shape).text, shape_text(&stack->shape).text);
    const Array first_codes = first_of(stack);
    const Array first_scales = first_of(scales);
    Module first = {
        .name = module->name,
        .codes = &first_codes,
        .scales = &first_scales,
        .global_scale = module->global_scale,
        .stack = stack,
        .stacked_scales = scales,
    };
    return add_compressed(quantized, config, &first);
}

static bool add_weight(const Quantized *quantized, const char *name, const Array *scales, void *config)
{
    Store *store = quantized->store;
    Module module = {
        .name = name,
        .codes = store_take_optional(store, name, ".weight_packed"),
        .scales = scales,
        .zero_points = store_take_optional(store, name, ".weight_zero_point"),
        .g_idx = store_take_optional(store, name, ".weight_g_idx"),
        .global_scale = store_take_optional(store, name, ".weight_global_scale"),
    };
    const TypeSet types = module.codes ? TYPE_BIT(TYPE_I32) | TYPE_BIT(TYPE_U8) : BYTE_CODES;
    if (!module.codes) {
        Array *weight = store_take(store, name, ".weight", BYTE_CODES | TYPES_FLOAT, NULL, quantized->err);
        if (!weight)
            return false;
        /* A float weight with scales was calibrated, but never compressed. */
        if (TYPES_FLOAT & TYPE_BIT(weight->type))
            return model_add_array(quantized->model, weight, weight->name, quantized->err) &&
                   model_warn(quantized->model, quantized->err, "uncompressed_weight",
                              "%s has scales but is stored as floats, which are shown unscaled", weight->name);
        module.codes = weight;
    }
    if (module.codes->shape.rank == 3 && module.codes->type != TYPE_I32)
        return add_stack(quantized, config, &module);
    return quantized_expect_rank(module.codes, types, 2, quantized->err) && add_compressed(quantized, config, &module);
}

bool compressed_take_modules(const Quantized *quantized, const CompressedConfig *config)
{
    quantized_omit_runtime_scales(quantized);
    return quantized_each(quantized, ".weight_scale", add_weight, (void *)config);
}

static bool add_nvfp4(const Quantized *quantized, const char *name, const Array *codes, void *config)
{
    (void)codes;
    const Array *scales =
        store_take(quantized->store, name, ".weight_scale", TYPE_BIT(TYPE_E4M3), NULL, quantized->err);
    return scales && add_weight(quantized, name, scales, config);
}

bool compressed_take_nvfp4_modules(const Quantized *quantized)
{
    CompressedConfig config = {
        .schemes = {{.bits = 4, .block_rows = 1, .block_columns = 16, .is_float = true, .is_symmetric = true}},
        .scheme_count = 1,
    };
    return quantized_each(quantized, ".weight_packed", add_nvfp4, &config);
}

static bool take(const Quantized *quantized)
{
    CompressedConfig config;
    if (!compressed_config_parse(quantized->settings, &config, quantized->err))
        return quantized_blame_settings(quantized);
    List sparse = {0};
    if (!compressed_config_review(quantized->model, quantized->settings, quantized->err))
        return false;
    if (!bitmask_expand_modules(quantized, &sparse))
        return false;
    if (!compressed_take_modules(quantized, &config))
        return false;
    return bitmask_add_modules(quantized, &sparse);
}

const Scheme compressed_tensors_scheme = {
    .name = "compressed-tensors",
    .title = "compressed-tensors",
    .signs = {{"weight_packed", TYPES_ANY}, {"compressed", TYPES_ANY, "bitmask"}},
    .known_settings = "config_groups format version quantization_status global_compression_ratio sparsity_config "
                      "moe_sparsity_config",
    .overrides_key = "config_groups",
    .known_overrides = "targets weights format input_activations output_activations",
    .take = take,
    .code_types = TYPES_INTEGER | TYPES_FP8,
};
