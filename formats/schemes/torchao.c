/* torchao. In safetensors, the metadata has a JSON text for each logical tensor M.leaf, with its class, its block size
 * and its parts. Part p is stored as M._leaf_p, or by version 0.14 as M.leaf:p.
 *
 * A PyTorch file's tensors come in the same form (containers/pytorch_subclass.h). Only they have the older classes,
 * which wrap others. */
#include <string.h>

#include "base/text.h"
#include "formats/schemes/common/matrix.h"
#include "formats/schemes/common/unknown_parts.h"
#include "tensor/derived.h"

#define FLOAT_CODES (TYPE_BIT(TYPE_E4M3) | TYPE_BIT(TYPE_E5M2))

enum { MX_GROUP = 32, NVFP4_GROUP = 16 };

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
    if (!matrix_take_numbers(matrix, "qdata", TYPE_BIT(TYPE_I8)))
        return false;
    if (!take_block_scales(matrix, data))
        return false;
    return !matrix_part(matrix, "zero_point") || matrix_take_zero_points(matrix, "zero_point", TYPE_BIT(TYPE_I8));
}

/* The scales are [groups, rows], and so are the zero points, which are added after scaling. */
static bool describe_int4(Matrix *matrix, const json_t *data)
{
    Grouped *layout = &matrix->layout;
    int64_t block[2];
    if (!matrix_take_nibbles(matrix, "qdata", TYPE_BIT(TYPE_I8) | TYPE_BIT(TYPE_U8), int4_table))
        return false;
    if (!json_get_ints(data, "block_size", 1, LIMIT_ELEMENTS, 2, block, matrix->quantized->err))
        return false;
    layout->block_columns = (uint64_t)block[1];
    layout->formula = FORMULA_BIAS;
    const Shape grid = SHAPE(div_ceil(layout->columns, layout->block_columns), layout->rows);
    layout->scales = matrix_view_by_row(matrix, matrix_take(matrix, "scale", TYPES_FLOAT, &grid), grid.dims[0]);
    if (!layout->scales.span.source)
        return false;
    layout->shifts = matrix_view_by_row(matrix, matrix_take(matrix, "zero_point", TYPES_FLOAT, &grid), grid.dims[0]);
    return layout->shifts.span.source;
}

static bool take_micro_scales(Matrix *matrix, const json_t *data, ElementType type, int64_t group)
{
    Error *err = matrix->quantized->err;
    const Array *codes = matrix_part(matrix, "qdata");
    if (codes->span.source != source_file(codes->span.source))
        return array_fail_as(codes, err, ERROR_UNSUPPORTED, "it is a transposed or sliced view; expected whole rows");
    if (!json_get_int_or(data, "block_size", group, group, group, &group, err))
        return false;
    bool is_tiled;
    if (!json_get_bool_or(data, "is_swizzled_scales", false, &is_tiled, err))
        return false;
    if (is_tiled)
        return matrix_take_tiled_scales(matrix, "scale", type, (uint64_t)group);
    const TypeSet types = type == TYPE_E8M0 ? TYPES_E8M0 : TYPE_BIT(type);
    return matrix_take_scales(matrix, "scale", types, 1, (uint64_t)group);
}

static bool describe_mx(Matrix *matrix, const json_t *data)
{
    const json_t *element = json_member(data, "elem_dtype");
    if (json_is_object(element))
        element = json_member(element, "_data");
    const char *name = json_string_value(element);
    const bool is_fp4 = json_string_is(element, "float4_e2m1fn_x2");
    const bool is_fp8 = json_string_is(element, "float8_e4m3fn") || json_string_is(element, "float8_e5m2");
    if (!is_fp4 && !is_fp8)
        return fail_as(matrix->quantized->err, ERROR_UNSUPPORTED, "its \"elem_dtype\" is %s; expected FP4 or FP8",
                       name ? name : "not named");
    const bool has_codes = is_fp8 ? matrix_take_numbers(matrix, "qdata", FLOAT_CODES)
                                  : matrix_take_nibbles(matrix, "qdata", TYPE_BIT(TYPE_U8), e2m1_table);
    return has_codes && take_micro_scales(matrix, data, TYPE_E8M0, MX_GROUP);
}

static bool describe_nvfp4(Matrix *matrix, const json_t *data)
{
    if (!matrix_take_nibbles(matrix, "qdata", TYPE_BIT(TYPE_U8), e2m1_table))
        return false;
    if (!take_micro_scales(matrix, data, TYPE_E4M3, NVFP4_GROUP))
        return false;
    return !matrix_part(matrix, "per_tensor_scale") || matrix_take_outer_scale(matrix, "per_tensor_scale");
}

/* The values of torchao's ZeroPointDomain. The second is for zero points that are added after scaling. */
enum { DOMAIN_INTEGER = 1, DOMAIN_FLOAT, DOMAIN_NONE };

/* This and the next describe the tensor_impl of an AffineQuantizedTensor, and get the settings of that wrapper. */
static bool describe_affine_int8(Matrix *matrix, const json_t *data)
{
    Error *err = matrix->quantized->err;
    const json_t *stated = json_member(data, "zero_point_domain");
    const json_int_t domain = stated ? json_integer_value(json_member(stated, "_data")) : DOMAIN_NONE;
    const bool has_zero_points = matrix_part(matrix, "zero_point");
    if (domain != DOMAIN_INTEGER && (domain != DOMAIN_NONE || has_zero_points))
        return json_unsupported(data, "zero_point_domain", "1 for integers, or 3 without zero points", err);
    if (!matrix_take_numbers(matrix, "int_data", TYPE_BIT(TYPE_I8)))
        return false;
    if (!take_block_scales(matrix, data))
        return false;
    return !has_zero_points || matrix_take_zero_points(matrix, "zero_point", TYPES_INTEGER);
}

/* torchao takes the block size from the shape of the scales. Only a vector of scales leaves that open. */
static bool describe_affine_float8(Matrix *matrix, const json_t *data)
{
    Error *err = matrix->quantized->err;
    const json_t *own = json_member(json_member(data, "tensor_impl"), "_data");
    if (json_member(own, "transposed") && !json_is_false(json_member(own, "transposed")))
        return json_unsupported(own, "transposed", "false", err);
    if (!matrix_take_numbers(matrix, "float8_data", FLOAT_CODES))
        return false;
    const Array *scales = matrix_part(matrix, "scale");
    if (!scales || shape_elements(&scales->shape) <= 1)
        return matrix_take_scales(matrix, "scale", TYPES_FLOAT, WHOLE_AXIS, WHOLE_AXIS);
    if (scales->shape.rank != 2)
        return take_block_scales(matrix, data);
    const uint64_t rows = matrix->layout.rows;
    const uint64_t columns = matrix->layout.columns;
    const uint64_t down = scales->shape.dims[0];
    const uint64_t across = scales->shape.dims[1];
    if (rows % down || columns % across)
        return array_fail(scales, err, "its shape is %s; expected one that divides %s into whole blocks",
                          shape_text(&scales->shape).text, shape_text(&matrix->shape).text);
    return matrix_take_scales(matrix, "scale", TYPES_FLOAT, rows / down, columns / across);
}

/* A class has codes that it describes, or wraps another in one of its attributes. */
typedef struct {
    const char *name;
    bool (*describe)(Matrix *matrix, const json_t *data);
    const char *wrapped;
    bool is_implementation; /* it occurs only as a tensor_impl */
} Class;

static const Class classes[] = {
    {.name = "Float8Tensor", .describe = describe_float8},
    {.name = "Int8Tensor", .describe = describe_int8},
    {.name = "IntxUnpackedToInt8Tensor", .describe = describe_int8},
    {.name = "Int4Tensor", .describe = describe_int4},
    {.name = "MXTensor", .describe = describe_mx},
    {.name = "NVFP4Tensor", .describe = describe_nvfp4},
    {.name = "LinearActivationQuantizedTensor", .wrapped = "original_weight_tensor"},
    {.name = "AffineQuantizedTensor", .wrapped = "tensor_impl"},
    {.name = "PlainAQTTensorImpl", .describe = describe_affine_int8, .is_implementation = true},
    {.name = "QDQTensorImpl", .describe = describe_affine_int8, .is_implementation = true},
    {.name = "Float8AQTTensorImpl", .describe = describe_affine_float8, .is_implementation = true},
};

static const Class *find_class(const json_t *entry, bool is_implementation, Error *err)
{
    const json_t *name = json_member(entry, "_type");
    for (const Class *class = classes; class < classes + COUNT_OF(classes); class ++) {
        if (class->is_implementation == is_implementation && json_string_is(name, class->name))
            return class;
    }
    json_unsupported(entry, "_type", "one of torchao's", err);
    const char *separator = " ";
    for (const Class *class = classes; class < classes + COUNT_OF(classes); class ++) {
        if (class->is_implementation != is_implementation)
            continue;
        error_append(err, "%s%s", separator, class->name);
        separator = ", ";
    }
    return NULL;
}

static bool review_settings(const Quantized *quantized, const json_t *data)
{
    static const char known[] =
        "block_size dtype orig_dtype elem_dtype target_dtype shape is_swizzled_scales reduce_range "
        "act_quant_kwargs activation_* mm_config kernel_preference gemm_kernel_choice use_triton_kernel hp_value_* "
        "original_weight_tensor input_quant_func quant_kwargs tensor_impl quant_min quant_max zero_point_domain "
        "_layout transposed _is_param _is_hf_initialized";
    /* These parts are optional, so one that is not a plain tensor must not pass for one that is absent. */
    static const char *const parts[] = {"zero_point", "act_pre_scale", "per_tensor_scale"};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        if (json_member(data, parts[i]))
            return json_unsupported(data, parts[i], "a plain tensor", quantized->err);
    }
    quantized->model->quantizes_activations |= json_member(data, "input_quant_func") != NULL;
    return settings_review(quantized->model, data, known, quantized->err);
}

/* One logical tensor, while its classes are read from the outermost on. */
typedef struct {
    Matrix matrix;
    const Tensor *tensor;
    const Array *unknown_part;
} Weight;

/* A listed part that is absent would change the values, as an unknown one may. */
static bool check_parts(Weight *weight, const char *stem, const json_t *entry)
{
    const Quantized *quantized = weight->matrix.quantized;
    const json_t *parts = json_member(entry, "_tensor_data_names");
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const char *suffix = json_string_value(json_array_get(parts, i));
        const Array *part = suffix ? store_find(quantized->store, stem, suffix) : NULL;
        if (!suffix || (part && part->is_taken))
            continue;
        part = store_take(quantized->store, stem, suffix, TYPES_ANY, NULL, quantized->err);
        if (!part)
            return false;
        if (!text_starts_with(suffix, "act_") || !strcmp(suffix, "act_pre_scale"))
            weight->unknown_part = part;
    }
    return true;
}

/* A pickle states each class's shape. It differs from that of the codes if they are padded or transposed. */
static bool check_shape(const Matrix *matrix, const json_t *entry)
{
    Error *err = matrix->quantized->err;
    Shape stated;
    if (!json_member(entry, "_shape"))
        return true;
    if (!shape_from_json(entry, "_shape", &stated, err))
        return false;
    if (!shape_equal(&stated, &matrix->shape))
        return fail(err, "its codes give a shape of %s; expected %s, as its class says",
                    shape_text(&matrix->shape).text, shape_text(&stated).text);
    return true;
}

static bool describe_codes(Weight *weight, const Class *class, const json_t *data)
{
    Matrix *matrix = &weight->matrix;
    if (!class->describe(matrix, data))
        return false;
    weight->tensor = matrix_with_input_factors(matrix, matrix_tensor(matrix, matrix_encoding(matrix)), "act_pre_scale");
    return weight->tensor;
}

/* `affine` has the settings of the AffineQuantizedTensor that this entry implements, or is NULL. The depth of the
 * entry's JSON bounds the recursion. */
static bool describe(Weight *weight, const json_t *entry, const json_t *affine) // NOLINT(misc-no-recursion)
{
    Matrix *matrix = &weight->matrix;
    Error *err = matrix->quantized->err;
    const char *stem = matrix->stem;
    const json_t *data = json_member(entry, "_data");
    const Class *class = find_class(entry, affine != NULL, err);
    if (!class || !review_settings(matrix->quantized, data))
        return false;
    if (class->wrapped) {
        const json_t *inner = json_get_object(data, class->wrapped, err);
        if (!inner)
            return false;
        matrix->stem = arena_printf(matrix_arena(matrix), err, "%s%s:", stem, class->wrapped);
        const bool is_affine = !strcmp(class->wrapped, "tensor_impl");
        if (!matrix->stem || !describe(weight, inner, is_affine ? data : NULL))
            return false;
    } else if (!describe_codes(weight, class, affine ? affine : data)) {
        return false;
    }
    return check_shape(matrix, entry) && check_parts(weight, stem, entry);
}

static bool add_described(const Quantized *quantized, const char *name, const json_t *entry)
{
    Model *model = quantized->model;
    Error *err = quantized->err;
    const char *leaf = text_after_last(name, '.');
    const bool has_colons =
        json_member(quantized->store->subclasses, name) || store_find(quantized->store, name, ":qdata");
    const char *stem = has_colons ? arena_printf(&model->arena, err, "%s:", name)
                                  : arena_printf(&model->arena, err, "%.*s_%s_", (int)(leaf - name), name, leaf);
    Weight weight = {.matrix = {.quantized = quantized, .stem = stem}};
    if (!stem || !describe(&weight, entry, NULL))
        return false;
    Tensor named = *weight.tensor;
    named.name = name;
    if (!matrix_add(&weight.matrix, &named))
        return false;
    return !weight.unknown_part ||
           unknown_parts_reject(model, names_get(&model->by_name, name), weight.unknown_part->name, err);
}

/* A NULL entry fails. */
static bool add_weight(const Quantized *quantized, const char *name, const json_t *entry)
{
    if (entry && add_described(quantized, name, entry))
        return true;
    if (quantized->err->names_file)
        return false;
    return fail_in(quantized->err, "tensor %s", name);
}

static bool take_listed(const Quantized *quantized, const char *name, const char *text)
{
    if (!strstr(text, "\"_tensor_data_names\"") || names_get(&quantized->model->by_name, name))
        return true;
    AUTO_JSON json_t *entry = json_parse(text, strlen(text), JSON_LAST_KEY_WINS, quantized->err);
    return add_weight(quantized, name, entry);
}

static bool take_pickled(const Quantized *quantized)
{
    const char *name;
    const json_t *entry;
    json_object_foreach (quantized->store->subclasses, name, entry) {
        if (!add_weight(quantized, name, entry))
            return false;
    }
    list_each (const Array, array, &quantized->store->arrays) {
        if (array->is_attribute && !array->is_taken)
            return array_fail_as(array, quantized->err, ERROR_UNSUPPORTED,
                                 "it belongs to a subclass in an attribute that qfs does not know");
    }
    return true;
}

static bool take(const Quantized *quantized)
{
    if (!take_pickled(quantized))
        return false;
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

static bool is_part(const Array *array)
{
    return array->is_attribute || text_ends_with(array->name, "_qdata") || text_ends_with(array->name, ":qdata");
}

const Scheme torchao_scheme = {
    .name = "torchao",
    .title = "torchao",
    .signs = {{"_qdata", TYPES_CODES}, {"qdata", TYPES_CODES}, {"weight:qdata", TYPES_CODES}},
    .known_settings = "quant_type quant_type_kwargs include_input_output_embeddings untie_embedding_weights",
    .take = take,
    .describes_itself = is_part,
    .code_types = TYPES_INTEGER,
};
