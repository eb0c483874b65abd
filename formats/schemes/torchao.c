/* torchao in safetensors. The metadata has a JSON text for each logical tensor M.leaf, with its class, its block size
 * and its parts. Part p is stored as M._leaf_p, or by version 0.14 as M.leaf:p. */
#include <string.h>

#include "base/text.h"
#include "formats/schemes/common/matrix.h"
#include "formats/schemes/common/unknown_parts.h"
#include "tensor/derived.h"

#define FLOAT_CODES (TYPE_BIT(TYPE_E4M3) | TYPE_BIT(TYPE_E5M2))

static bool take_block_scales(Matrix *matrix, const json_t *data)
{
    int64_t block[2];
    return json_get_ints(data, "block_size", 1, LIMIT_ELEMENTS, 2, block, matrix->quantized->err) &&
           matrix_take_scales(matrix, "scale", TYPES_FLOAT, (uint64_t)block[0], (uint64_t)block[1]);
}

static bool describe_float8(Matrix *matrix, const json_t *data)
{
    return matrix_take_numbers(matrix, "qdata", FLOAT_CODES) && take_block_scales(matrix, data);
}

static bool describe_int8(Matrix *matrix, const json_t *data)
{
    return matrix_take_numbers(matrix, "qdata", TYPE_BIT(TYPE_I8)) && take_block_scales(matrix, data) &&
           (!matrix_part(matrix, "zero_point") || matrix_take_zero_points(matrix, "zero_point", TYPE_BIT(TYPE_I8)));
}

/* The scales are [groups, rows], and so are the zero points, which are added after scaling. */
static bool describe_int4(Matrix *matrix, const json_t *data)
{
    Grouped *layout = &matrix->layout;
    int64_t block[2];
    if (!matrix_take_nibbles(matrix, "qdata", TYPE_BIT(TYPE_I8) | TYPE_BIT(TYPE_U8), int4_table) ||
        !json_get_ints(data, "block_size", 1, LIMIT_ELEMENTS, 2, block, matrix->quantized->err))
        return false;
    layout->block_columns = (uint64_t)block[1];
    layout->formula = FORMULA_BIAS;
    const Shape grid = SHAPE(div_ceil(layout->columns, layout->block_columns), layout->rows);
    return (layout->scales = matrix_view_by_row(matrix, matrix_take(matrix, "scale", TYPES_FLOAT, &grid), grid.dims[0]))
               .span.source &&
           (layout->shifts =
                matrix_view_by_row(matrix, matrix_take(matrix, "zero_point", TYPES_FLOAT, &grid), grid.dims[0]))
               .span.source;
}

static bool take_micro_scales(Matrix *matrix, const json_t *data, ElementType type, int64_t group)
{
    Error *err = matrix->quantized->err;
    bool is_tiled;
    return json_get_int_or(data, "block_size", group, group, group, &group, err) &&
           json_get_bool_or(data, "is_swizzled_scales", false, &is_tiled, err) &&
           (is_tiled ? matrix_take_tiled_scales(matrix, "scale", type, (uint64_t)group)
                     : matrix_take_scales(matrix, "scale", type == TYPE_E8M0 ? TYPES_E8M0 : TYPE_BIT(type), 1,
                                          (uint64_t)group));
}

static bool describe_mx(Matrix *matrix, const json_t *data)
{
    static const char *const elements[] = {"float4_e2m1fn_x2", "float8_e4m3fn", "float8_e5m2", NULL};
    const json_t *element = json_member(data, "elem_dtype");
    element = json_is_object(element) ? json_member(element, "_data") : element;
    const char *name = json_string_value(element);
    size_t known = 0;
    while (elements[known] && !json_string_is(element, elements[known]))
        known++;
    if (!elements[known])
        return fail_as(matrix->quantized->err, ERROR_UNSUPPORTED, "its \"elem_dtype\" is %s; expected FP4 or FP8",
                       name ? name : "not named");
    return (known ? matrix_take_numbers(matrix, "qdata", FLOAT_CODES)
                  : matrix_take_nibbles(matrix, "qdata", TYPE_BIT(TYPE_U8), e2m1_table)) &&
           take_micro_scales(matrix, data, TYPE_E8M0, 32);
}

static bool describe_nvfp4(Matrix *matrix, const json_t *data)
{
    return matrix_take_nibbles(matrix, "qdata", TYPE_BIT(TYPE_U8), e2m1_table) &&
           take_micro_scales(matrix, data, TYPE_E4M3, 16) &&
           (!matrix_part(matrix, "per_tensor_scale") || matrix_take_outer_scale(matrix, "per_tensor_scale"));
}

static const struct {
    const char *name;
    bool (*describe)(Matrix *matrix, const json_t *data);
} classes[] = {
    {"Float8Tensor", describe_float8}, {"Int8Tensor", describe_int8}, {"IntxUnpackedToInt8Tensor", describe_int8},
    {"Int4Tensor", describe_int4},     {"MXTensor", describe_mx},     {"NVFP4Tensor", describe_nvfp4},
};

static bool describe(Matrix *matrix, const json_t *entry)
{
    static const char known[] =
        "block_size dtype orig_dtype elem_dtype target_dtype shape is_swizzled_scales reduce_range "
        "act_quant_kwargs activation_* mm_config kernel_preference gemm_kernel_choice "
        "use_triton_kernel hp_value_*";
    const Quantized *quantized = matrix->quantized;
    const json_t *data = json_member(entry, "_data");
    for (size_t i = 0; i < COUNT_OF(classes); i++) {
        if (json_string_is(json_member(entry, "_type"), classes[i].name))
            return settings_review(quantized->model, data, known, quantized->err) && classes[i].describe(matrix, data);
    }
    return json_unsupported(
        entry, "_type",
        "torchao's Float8Tensor, Int8Tensor, IntxUnpackedToInt8Tensor, Int4Tensor, MXTensor or NVFP4Tensor",
        quantized->err);
}

/* A listed part that is absent would change the values, as an unknown one may. Sets `*unknown` to one of those. */
static bool check_parts(const Matrix *matrix, const json_t *entry, const Array **unknown)
{
    const Quantized *quantized = matrix->quantized;
    const json_t *parts = json_member(entry, "_tensor_data_names");
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const char *suffix = json_string_value(json_array_get(parts, i));
        const Array *part = suffix ? matrix_part(matrix, suffix) : NULL;
        if (!suffix || (part && part->is_taken))
            continue;
        part = store_take(quantized->store, matrix->stem, suffix, TYPES_ANY, NULL, quantized->err);
        if (!part)
            return false;
        if (!text_starts_with(suffix, "act_"))
            *unknown = part;
    }
    return true;
}

static bool add_weight(const Quantized *quantized, const char *name, const json_t *entry)
{
    Arena *arena = &quantized->model->arena;
    const char *leaf = text_after_last(name, '.');
    Matrix matrix = {quantized, store_find(quantized->store, name, ":qdata")
                                    ? arena_printf(arena, quantized->err, "%s:", name)
                                    : arena_printf(arena, quantized->err, "%.*s_%s_", (int)(leaf - name), name, leaf)};
    if (!matrix.stem || !describe(&matrix, entry))
        return false;
    const Tensor *weight =
        matrix_with_input_factors(&matrix, matrix_tensor(&matrix, matrix_encoding(&matrix)), "act_pre_scale");
    if (!weight)
        return false;
    Tensor named = *weight;
    named.name = name;
    const Array *unknown = NULL;
    if (!check_parts(&matrix, entry, &unknown) || !matrix_add(&matrix, &named))
        return false;
    Model *model = quantized->model;
    return !unknown || unknown_parts_reject(model, names_get(&model->by_name, name), unknown->name, quantized->err);
}

static bool take_listed(const Quantized *quantized, const char *name, const char *text)
{
    if (!strstr(text, "\"_tensor_data_names\"") || names_get(&quantized->model->by_name, name))
        return true;
    AUTO_JSON json_t *entry = json_parse(text, strlen(text), JSON_LAST_KEY_WINS, quantized->err);
    if (entry && add_weight(quantized, name, entry))
        return true;
    return !quantized->err->names_file && fail_in(quantized->err, "tensor %s", name);
}

static bool take(const Quantized *quantized)
{
    list_each (json_t, metadata, &quantized->store->every_metadata) {
        const char *name;
        const json_t *text;
        json_object_foreach (metadata, name, text) {
            if (!take_listed(quantized, name, json_string_value(text)))
                return false;
        }
    }
    return true;
}

static bool is_codes(const Array *array)
{
    return text_ends_with(array->name, "_qdata") || text_ends_with(array->name, ":qdata");
}

const Scheme torchao_scheme = {
    .name = "torchao",
    .title = "torchao",
    .signs = {{"_qdata", TYPES_CODES}, {"qdata", TYPES_CODES}, {"weight:qdata", TYPES_CODES}},
    .known_settings = "quant_type quant_type_kwargs include_input_output_embeddings untie_embedding_weights",
    .take = take,
    .describes_itself = is_codes,
    .code_types = TYPES_INTEGER,
};
