/* ComfyUI's single files. A module's settings are in the header's _quantization_metadata, or else in a tensor of JSON
 * text, P.comfy_quant. The oldest have only FP8, with the scale P.scale_weight. */
#include <math.h>
#include <string.h>

#include "base/scope.h"
#include "base/text.h"
#include "formats/discovery/declaration.h"
#include "formats/schemes/common/matrix.h"
#include "tensor/derived.h"
#include "tensor/rotation.h"

enum { MAX_MARKER_BYTES = 1 << 16, DEFAULT_RUN = 256, DEFAULT_GROUP = 16, MX_GROUP = 32, NVFP4_GROUP = 16 };

static const char header_key[] = "_quantization_metadata";

/* Some keys may be inside "params". */
static const json_t *holder_of(const json_t *settings, const char *key)
{
    return json_member(settings, key) ? settings : json_member(settings, "params");
}

static const Tensor *take_fp8(Matrix *matrix, const char *scale)
{
    if (!matrix_set_numbers(matrix, matrix_take(matrix, ".weight", TYPES_FP8, NULL)))
        return NULL;
    if (!matrix_take_scales(matrix, scale, TYPES_FLOAT, WHOLE_AXIS, WHOLE_AXIS))
        return NULL;
    return matrix_tensor(matrix, "fp8");
}

static const Tensor *fp8(Matrix *matrix, const json_t *settings)
{
    (void)settings;
    return take_fp8(matrix, ".weight_scale");
}

/* The writer pads rows to a multiple of the block, and only a bias shows that. */
static const Tensor *unpadded(Matrix *matrix, const char *encoding)
{
    const Array *bias = matrix_part(matrix, ".bias");
    const uint64_t rows = bias ? shape_elements(&bias->shape) : 0;
    if (rows && rows < matrix->layout.rows && matrix->layout.rows - rows < matrix->layout.block_columns) {
        matrix->layout.rows = rows;
        matrix->shape.dims[0] = rows;
    }
    return matrix_tensor(matrix, encoding);
}

static const Tensor *mxfp8(Matrix *matrix, const json_t *settings)
{
    (void)settings;
    if (!matrix_take_numbers(matrix, ".weight", TYPE_BIT(TYPE_E4M3)))
        return NULL;
    if (!matrix_take_tiled_scales(matrix, ".weight_scale", TYPE_E8M0, MX_GROUP))
        return NULL;
    return unpadded(matrix, "mxfp8");
}

static const Tensor *nvfp4(Matrix *matrix, const json_t *settings)
{
    (void)settings;
    if (json_member(matrix->quantized->store->metadata, "quantization_config"))
        return as_null(
            fail_as(matrix->quantized->err, ERROR_UNSUPPORTED,
                    "it is ModelOpt's NVFP4 for diffusion models, which does not record whether its scales are tiled"));
    matrix->layout.packing = PACK_HIGH_FIRST;
    if (!matrix_take_nibbles(matrix, ".weight", TYPE_BIT(TYPE_U8), e2m1_table))
        return NULL;
    if (!matrix_take_tiled_scales(matrix, ".weight_scale", TYPE_E4M3, NVFP4_GROUP))
        return NULL;
    if (!matrix_take_outer_scale(matrix, ".weight_scale_2"))
        return NULL;
    return unpadded(matrix, "nvfp4");
}

/* Undoes the rotation of the integers that the matrix describes so far, and then scales each row. */
static const Tensor *rotated(Matrix *matrix, const json_t *settings, const char *scales, bool rounds,
                             const char *encoding)
{
    static const char key[] = "convrot_groupsize";
    Arena *arena = matrix_arena(matrix);
    Error *err = matrix->quantized->err;
    const uint64_t rows = matrix->layout.rows;
    const uint64_t columns = matrix->layout.columns;
    int64_t size;
    if (!json_get_int_or(holder_of(settings, key), key, 4, ROTATION_MAX_RUN, DEFAULT_RUN, &size, err))
        return NULL;
    const uint64_t run = (uint64_t)size;
    if (!is_power_of_four(run) || columns % run)
        return fail_null(err, "\"%s\" is %" PRIu64 "; expected a power of 4 that divides %" PRIu64 " inputs", key, run,
                         columns);
    const Rotation rotation = {
        .kind = ROTATION_CONVROT, .run = run, .rounds_to_bytes = rounds, .is_unnormalized = true};
    const Tensor *mixed = rotation_undo(matrix_tensor(matrix, encoding), &rotation, arena, err);
    matrix->layout = (Grouped){.rows = rows, .columns = columns, .values = mixed};
    if (!mixed || !matrix_take_row_scales(matrix, scales))
        return NULL;
    const Tensor *row_scales = derived_floats(&matrix->layout.scales, arena, err);
    matrix->layout.scale_values = derived_times(row_scales, 1 / sqrtf((float)run), arena, err);
    if (!matrix->layout.scale_values)
        return NULL;
    return matrix_tensor(matrix, encoding);
}

static const Tensor *int8(Matrix *matrix, const json_t *settings)
{
    bool is_rotated;
    if (!json_get_bool_or(holder_of(settings, "convrot"), "convrot", false, &is_rotated, matrix->quantized->err))
        return NULL;
    if (!matrix_take_numbers(matrix, ".weight", TYPE_BIT(TYPE_I8)))
        return NULL;
    if (is_rotated)
        return rotated(matrix, settings, ".weight_scale", false, "convrot_int8");
    if (!matrix_take_row_scales(matrix, ".weight_scale"))
        return NULL;
    return matrix_tensor(matrix, "int8");
}

static const Tensor *w4a4(Matrix *matrix, const json_t *settings)
{
    if (!matrix_take_nibbles(matrix, ".weight", TYPE_BIT(TYPE_I8), int4_table))
        return NULL;
    return rotated(matrix, settings, ".weight_scale", false, "convrot_int4");
}

/* A row of codes is a plane of their low bits, and then one of any that are left. */
typedef struct {
    unsigned low_bits, high_bits;
    unsigned column_multiple;
    enum { CODEBOOK_NEVER, CODEBOOK_OPTIONAL, CODEBOOK_REQUIRED } codebook;
    const char *encoding;
} Width;

enum { FEWEST_BITS = 3, MOST_BITS = 6 };
static const Width widths[MOST_BITS + 1] = {
    [3] = {.low_bits = 2,
           .high_bits = 1,
           .column_multiple = 64,
           .codebook = CODEBOOK_REQUIRED,
           .encoding = "convrot_w3a8"},
    [4] = {.low_bits = 4, .column_multiple = 2, .codebook = CODEBOOK_OPTIONAL, .encoding = "convrot_w4a8"},
    [5] = {.low_bits = 4, .high_bits = 1, .column_multiple = 64, .encoding = "convrot_w5a8"},
    [6] = {.low_bits = 4, .high_bits = 2, .column_multiple = 32, .encoding = "convrot_w6a8"},
};

/* No setting has the width of a code. The scales give the number of columns, and that gives the width. */
static const Width *take_planes(Matrix *matrix, uint64_t group, unsigned fewest_bits)
{
    Error *err = matrix->quantized->err;
    const Array *codes = matrix_take_rank(matrix, ".weight", TYPE_BIT(TYPE_I8), 2);
    if (!codes)
        return NULL;
    const Array *scales = store_take(matrix->quantized->store, matrix->stem, ".weight_s_rel", TYPES_ANY, NULL, err);
    if (!scales || !quantized_expect_rank(scales, TYPES_ANY, 2, err))
        return NULL;
    const uint64_t columns = size_mul(scales->shape.dims[1], group);
    const uint64_t row_bits = 8 * codes->shape.dims[1];
    const uint64_t bits = row_bits / columns;
    if (row_bits % columns || bits < fewest_bits || bits > MOST_BITS)
        return as_null(array_fail(codes, err,
                                  "its rows have %" PRIu64 " bits, and its scales cover %" PRIu64
                                  " inputs; expected %s bits for each",
                                  row_bits, columns, fewest_bits == MOST_BITS ? "6" : "3, 4, 5 or 6"));
    const Width *width = &widths[bits];
    if (columns % width->column_multiple)
        return as_null(array_fail(codes, err,
                                  "it has %" PRIu64 " inputs of %" PRIu64 " bits; expected a multiple of %u", columns,
                                  bits, width->column_multiple));
    matrix_set_shape(matrix, codes->shape.dims[0], columns);
    matrix_set_codes(matrix, codes->span, width->low_bits, NULL);
    matrix->layout.high_bits = width->high_bits;
    matrix->layout.row_bits = row_bits;
    return width;
}

/* Without a codebook, the codes are centred on zero. */
static bool take_levels(Matrix *matrix, const Width *width)
{
    Error *err = matrix->quantized->err;
    const unsigned bits = width->low_bits + width->high_bits;
    const Array *codebook = matrix_part(matrix, ".weight_codebook");
    if (!codebook && width->codebook != CODEBOOK_REQUIRED) {
        matrix->layout.formula = FORMULA_ZERO;
        matrix->layout.constant_shift = (float)(1U << (bits - 1));
        return true;
    }
    if (width->codebook == CODEBOOK_NEVER)
        return array_fail(codebook, err, "codes of %u bits have no codebook", bits);
    if (!matrix_take(matrix, ".weight_codebook", TYPES_FLOAT, NULL))
        return false;
    float *table = arena_array(matrix_arena(matrix), 16, sizeof *table, err);
    matrix->layout.kind = CODE_TABLE;
    matrix->layout.table = table;
    return table && array_read_floats(codebook, (size_t)1 << bits, table, err);
}

/* Each group's scale takes its codes to signed bytes. */
static const Tensor *grouped_int8(Matrix *matrix, const json_t *settings, unsigned fewest_bits)
{
    int64_t group;
    if (!json_get_int_or(holder_of(settings, "group_size"), "group_size", 1, LIMIT_ELEMENTS, DEFAULT_GROUP, &group,
                         matrix->quantized->err))
        return NULL;
    const Width *width = take_planes(matrix, (uint64_t)group, fewest_bits);
    if (!width || !take_levels(matrix, width))
        return NULL;
    if (!matrix_take_scales(matrix, ".weight_s_rel", TYPES_FLOAT | TYPE_BIT(TYPE_E4M3) | TYPE_BIT(TYPE_U8), 1,
                            (uint64_t)group))
        return NULL;
    if (matrix->layout.scales.type == TYPE_E8M0)
        matrix->layout.scales.type = TYPE_E4M3;
    return rotated(matrix, settings, ".weight_s_channel", true, width->encoding);
}

/* Codes of 3 and 5 bits have no name of their own. */
static const Tensor *w4a8(Matrix *matrix, const json_t *settings)
{
    return grouped_int8(matrix, settings, FEWEST_BITS);
}

static const Tensor *w6a8(Matrix *matrix, const json_t *settings)
{
    return grouped_int8(matrix, settings, MOST_BITS);
}

static const struct {
    const char *name;
    const Tensor *(*describe)(Matrix *matrix, const json_t *settings);
    bool may_rotate;
} forms[] = {
    {"float8_e4m3fn", fp8},
    {"float8_e5m2", fp8},
    {"mxfp8", mxfp8},
    {"nvfp4", nvfp4},
    {"int8_tensorwise", int8, .may_rotate = true},
    {"convrot_w4a4", w4a4, .may_rotate = true},
    {"asym_w4a8_int8", w4a8, .may_rotate = true},
    {"w6a8_int8", w6a8, .may_rotate = true},
};

static const Tensor *describe(Matrix *matrix, const json_t *settings)
{
    static const char known[] =
        "format params convrot convrot_groupsize group_size full_precision_matrix_mult linear_dtype num_experts";
    Model *model = matrix->quantized->model;
    Error *err = matrix->quantized->err;
    if (!settings_review(model, settings, known, err))
        return NULL;
    if (!settings_review(model, json_member(settings, "params"), known, err))
        return NULL;
    const json_t *rotation = holder_of(settings, "convrot");
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        if (!json_string_is(json_member(settings, "format"), forms[i].name))
            continue;
        if (!forms[i].may_rotate && json_is_true(json_member(rotation, "convrot")))
            return as_null(json_unsupported(rotation, "convrot", "false, but for integers", err));
        return forms[i].describe(matrix, settings);
    }
    return as_null(json_unsupported(
        settings, "format",
        "float8_e4m3fn, float8_e5m2, mxfp8, nvfp4, int8_tensorwise, convrot_w4a4, asym_w4a8_int8 or w6a8_int8", err));
}

/* A module without settings is of the oldest kind. */
static bool add_module(const Quantized *quantized, const char *module, const json_t *settings)
{
    static const char *const hidden[] = {".comfy_quant", ".input_scale", ".scale_input"};
    Matrix matrix = {.quantized = quantized, .stem = module};
    for (size_t i = 0; i < COUNT_OF(hidden); i++)
        store_take_optional(quantized->store, module, hidden[i]);
    const Tensor *weight = settings ? describe(&matrix, settings) : take_fp8(&matrix, ".scale_weight");
    if (matrix_add(&matrix, matrix_with_input_factors(&matrix, weight, ".pre_quant_scale")))
        return true;
    if (quantized->err->names_file)
        return false;
    return fail_in(quantized->err, "ComfyUI module %s", module);
}

static bool add_marked(const Quantized *quantized, const char *module, const Array *marker, void *context)
{
    (void)context;
    Error *err = quantized->err;
    if (!quantized_expect_rank(marker, TYPE_BIT(TYPE_U8), 1, err))
        return false;
    if (marker->span.bytes > MAX_MARKER_BYTES)
        return array_fail_as(marker, err, ERROR_LIMIT, "it is past the limit of %d bytes", MAX_MARKER_BYTES);
    AUTO_FREE char *text = malloc(marker->span.bytes);
    if (!text)
        return fail_memory(err);
    if (!span_read(marker->span, 0, text, marker->span.bytes, err))
        return false;
    AUTO_JSON json_t *settings = json_parse(text, marker->span.bytes, JSON_LAST_KEY_WINS, err);
    if (!settings)
        return array_blame(marker, err);
    if (!json_is_object(settings))
        return array_fail(marker, err, "it is not a JSON object");
    return add_module(quantized, module, settings);
}

static bool add_oldest(const Quantized *quantized, const char *module, const Array *scale, void *context)
{
    (void)scale, (void)context;
    return add_module(quantized, module, NULL);
}

static bool add_listed(const Quantized *quantized, const char *text)
{
    Error *err = quantized->err;
    AUTO_JSON json_t *header = json_parse(text, strlen(text), JSON_LAST_KEY_WINS, err);
    json_t *layers = header ? json_get_object(header, "layers", err) : NULL;
    json_t *settings;
    const char *key;
    if (!layers)
        return fail_in(err, "ComfyUI's safetensors metadata %s", header_key);
    json_object_foreach (layers, key, settings) {
        const char *prefix = store_find(quantized->store, key, ".weight") ? "" : "model.diffusion_model.";
        const char *module = arena_printf(&quantized->model->arena, err, "%s%s", prefix, key);
        if (!module)
            return false;
        if (!store_find(quantized->store, module, ".weight"))
            return fail(err, "tensor %s.weight is missing, though %s lists it", key, header_key);
        if (!add_module(quantized, module, settings))
            return false;
    }
    return true;
}

static bool take(const Quantized *quantized)
{
    list_each (Array, array, &quantized->store->arrays)
        array->is_taken |= !strcmp(array->name, "scaled_fp8") || text_ends_with(array->name, ".scaled_fp8");
    const char *listed = json_string_value(json_member(quantized->store->metadata, header_key));
    if (!quantized_refuse_ending(quantized, ".weight_correction", "qfs does not apply ComfyUI's corrections"))
        return false;
    if (listed && !add_listed(quantized, listed))
        return false;
    if (!quantized_each(quantized, ".comfy_quant", add_marked, NULL))
        return false;
    return quantized_each(quantized, ".scale_weight", add_oldest, NULL);
}

static bool is_declared(const Folder *folder, const json_t *config, const Store *store)
{
    (void)folder;
    return json_member(store->metadata, header_key) && !declaration_in_config(config);
}

static bool is_marker(const Array *array)
{
    return text_ends_with(array->name, ".comfy_quant") || text_ends_with(array->name, ".scale_weight");
}

const Scheme comfyui_scheme = {
    .name = "comfyui",
    .title = "ComfyUI",
    .signs = {{"scale_weight", TYPES_ANY, "weight"}, {"comfy_quant", TYPES_ANY}},
    .header_key = header_key,
    .take = take,
    .is_declared = is_declared,
    .describes_itself = is_marker,
    .has_single_files = true,
};
