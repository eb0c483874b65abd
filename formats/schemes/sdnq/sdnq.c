/* SDNQ. A module has codes in P.weight and a P.scale. With all axes after the first taken as one row,
 *
 *     W = rotate(code * scale + zero_point + svd_up @ svd_down)
 *
 * where all but the first term are optional. */
#include "base/text.h"
#include "formats/schemes/common/matrix.h"
#include "formats/schemes/sdnq/shape.h"
#include "tensor/derived.h"
#include "tensor/rotation.h"

enum { SHORTEST_RUN = 4 };

typedef struct {
    const SdnqConfig *config;
    SdnqModule module;
    SdnqShape shape;
    Matrix matrix;
} Layer;

static bool require_version(const Layer *layer, const char *subject)
{
    if (layer->config->version)
        return true;
    return fail_as(layer->matrix.quantized->err, ERROR_UNSUPPORTED,
                   "%s depends on \"sdnq_version\"; expected a release such as 0.2.2 there", subject);
}

static bool set_float_table(Layer *layer)
{
    const SdnqType *type = &layer->module.type;
    Error *err = layer->matrix.quantized->err;
    if (!require_version(layer, "the meaning of its floats"))
        return false;
    const bool has_subnormals = layer->config->version >= SDNQ_VERSION(0, 2, 2);
    if (!has_subnormals && type->exponent_bits == 1)
        return fail_as(err, ERROR_UNSUPPORTED, "its type is %s, which qfs reads only from SDNQ 0.2.2 on", type->name);
    Grouped *layout = &layer->matrix.layout;
    layout->kind = type->bits <= 4 ? CODE_TABLE : CODE_LONG_TABLE;
    layout->table = sdnq_float_table(type, has_subnormals, matrix_arena(&layer->matrix), err);
    return layout->table;
}

static bool set_numbers(Layer *layer, const Array *codes)
{
    Matrix *matrix = &layer->matrix;
    const Shape *shown = &layer->shape.shown;
    Array numbers = layer->shape.is_transposed ? matrix_view_by_row(matrix, codes, shown->dims[1]) : *codes;
    numbers.shape = *shown;
    return matrix_set_numbers(matrix, &numbers);
}

static bool set_codes(Layer *layer, const Array *codes)
{
    Matrix *matrix = &layer->matrix;
    const SdnqType *type = &layer->module.type;
    if (type->native != TYPE_UNKNOWN)
        return set_numbers(layer, codes);
    /* The packing runs across the ends of rows, so the layout sees one long row. */
    matrix_set_shape(matrix, 1, shape_elements(&layer->shape.shown));
    matrix->shape = layer->shape.shown;
    matrix_set_codes(matrix, codes->span, type->bits, NULL);
    matrix->layout.packing = PACK_UNITS;
    if (type->exponent_bits)
        return set_float_table(layer);
    if (!type->is_unsigned) {
        matrix->layout.formula = FORMULA_ZERO;
        matrix->layout.constant_shift = (float)(1U << (type->bits - 1));
    }
    return true;
}

/* A convolution's groups run across its kernels, so a view repeats its scales to give each weight one. */
static Array in_order_of_codes(const Layer *layer, const Array *scales)
{
    const uint64_t kernel = layer->shape.kernel;
    const uint64_t group = layer->shape.group;
    if (kernel == 1)
        return *scales;
    const uint64_t groups = shape_elements(&scales->shape) / kernel;
    return matrix_view(&layer->matrix, scales, layer->shape.shown, AXES({groups, kernel}, {group, 0}, {kernel, 1}));
}

static bool take_zero_points(Layer *layer, const Array *scale)
{
    Matrix *matrix = &layer->matrix;
    const SdnqType *type = &layer->module.type;
    if (!type->is_unsigned) {
        if (matrix_part(matrix, ".zero_point"))
            return fail(matrix->quantized->err, "it has a zero point; expected none for the type %s", type->name);
        return true;
    }
    const Array *zero_points = matrix_take(matrix, ".zero_point", TYPES_FLOAT, &scale->shape);
    if (!zero_points)
        return false;
    matrix->layout.formula = FORMULA_BIAS;
    matrix->layout.shifts = in_order_of_codes(layer, zero_points);
    return matrix->layout.shifts.span.source;
}

static bool set_scales(Layer *layer, const Array *scale)
{
    Grouped *layout = &layer->matrix.layout;
    if (layer->shape.group)
        layout->block_columns = layer->shape.kernel == 1 ? layer->shape.group : 1;
    else
        layout->block_rows = layout->rows;
    layout->scales = in_order_of_codes(layer, scale);
    return layout->scales.span.source && take_zero_points(layer, scale);
}

/* For quantized products both factors are stored transposed, even where the codes are not. */
static const Tensor *add_low_rank(Layer *layer, const Tensor *weight)
{
    Matrix *matrix = &layer->matrix;
    Arena *arena = matrix_arena(matrix);
    Error *err = matrix->quantized->err;
    if (!weight || (!matrix_part(matrix, ".svd_up") && !matrix_part(matrix, ".svd_down")))
        return weight;
    const Array *up = matrix_take_rank(matrix, ".svd_up", TYPES_FLOAT, 2);
    if (!up)
        return NULL;
    const Array *down = matrix_take_rank(matrix, ".svd_down", TYPES_FLOAT, 2);
    if (!down)
        return NULL;
    const uint64_t rows = weight->shape.dims[0];
    const uint64_t columns = shape_elements(&weight->shape) / rows;
    const bool is_plain = up->shape.dims[0] == rows && shape_equal(&down->shape, &SHAPE(up->shape.dims[1], columns));
    const bool is_transposed =
        up->shape.dims[1] == rows && shape_equal(&down->shape, &SHAPE(columns, up->shape.dims[0]));
    if (!is_plain && !is_transposed)
        return fail_null(err, "its svd_up is %s and its svd_down %s; expected factors of %s",
                         shape_text(&up->shape).text, shape_text(&down->shape).text, shape_text(&weight->shape).text);
    if (is_plain && is_transposed && layer->module.may_be_transposed)
        return as_null(
            fail_as(err, ERROR_UNSUPPORTED, "its factors are square, so nothing shows whether they are transposed"));
    const Array left = is_plain ? *up : matrix_view_by_row(matrix, up, up->shape.dims[0]);
    const Array right = is_plain ? *down : matrix_view_by_row(matrix, down, columns);
    return derived_low_rank(weight, derived_floats(&left, arena, err), derived_floats(&right, arena, err), 1, arena,
                            err);
}

static const Tensor *undo_rotation(const Layer *layer, const Tensor *weight)
{
    Rotation rotation = {.kind = ROTATION_HADAMARD, .run = layer->module.longest_run};
    while (rotation.run && layer->shape.shown.dims[1] % rotation.run)
        rotation.run /= 2;
    if (!weight || rotation.run < SHORTEST_RUN)
        return weight;
    if (is_power_of_four(rotation.run) && !require_version(layer, "its rotation"))
        return NULL;
    if (is_power_of_four(rotation.run) && layer->config->version >= SDNQ_VERSION(0, 2, 0))
        rotation.kind = ROTATION_CONVROT;
    return rotation_undo(weight, &rotation, matrix_arena(&layer->matrix), layer->matrix.quantized->err);
}

static bool add_layer(Layer *layer, const char *name)
{
    Matrix *matrix = &layer->matrix;
    Model *model = matrix->quantized->model;
    Error *err = matrix->quantized->err;
    if (!sdnq_read_module(layer->config, name, &layer->module))
        return false;
    const Array *codes = matrix_take(matrix, ".weight", TYPES_ANY, NULL);
    if (!codes)
        return false;
    const Array *scale = matrix_take(matrix, ".scale", TYPES_FLOAT, NULL);
    if (!scale || !sdnq_find_shape(layer->config, &layer->module, codes, scale, &layer->shape))
        return false;
    if (!set_codes(layer, codes))
        return false;
    if (!set_scales(layer, scale))
        return false;
    const Tensor *scaled = matrix_tensor(matrix, sdnq_encoding(&layer->module.type, &model->arena, err));
    const Tensor *weight = undo_rotation(layer, add_low_rank(layer, scaled));
    if (!weight)
        return false;
    Tensor described = *weight;
    if (layer->shape.group) {
        described.group_size = layer->shape.group;
        described.group_rows = 1;
    }
    model->quantizes_activations |= layer->module.may_be_transposed;
    model->has_own_head |= text_ends_with(matrix->stem, "lm_head");
    return matrix_add(matrix, &described);
}

/* A dense module may have a parameter that is called scale. */
static bool is_quantized(const SdnqConfig *config, const char *module, const Array *weight, bool *answer)
{
    const Quantized *quantized = config->quantized;
    *answer = store_find(quantized->store, module, ".scale");
    if (!*answer && TYPES_CODES & TYPE_BIT(weight->type))
        return fail(quantized->err, "it holds %s codes, but %s.scale is missing", element_traits[weight->type].name,
                    module);
    if (!*answer || !(TYPES_FLOAT & TYPE_BIT(weight->type)))
        return true;
    const char *entry;
    if (!name_list_find(&config->skipped, weight->name, &entry, quantized->err))
        return false;
    *answer = !entry;
    return true;
}

static bool take_weight(const SdnqConfig *config, const Array *weight)
{
    const Quantized *quantized = config->quantized;
    const char *module = text_without_suffix(config->scratch, weight->name, ".weight", quantized->err);
    bool answer;
    if (!module || !is_quantized(config, module, weight, &answer))
        return false;
    Layer layer = {.config = config, .matrix = {.quantized = quantized, .stem = module}};
    return !answer || add_layer(&layer, weight->name);
}

static bool take(const Quantized *quantized)
{
    AUTO_ARENA Arena scratch = arena_within(&quantized->model->arena);
    SdnqConfig config = {.quantized = quantized, .scratch = &scratch};
    if (!sdnq_read_config(&config))
        return false;
    list_each (const Array, array, &quantized->store->arrays) {
        if (!text_ends_with(array->name, ".weight") || take_weight(&config, array))
            continue;
        if (quantized->err->names_file)
            return false;
        return array_blame(array, quantized->err);
    }
    return true;
}

static const char known_settings[] =
    /* What qfs reads. */
    "sdnq_version weights_dtype modules_dtype_dict modules_quant_config quant_conv group_size use_hadamard "
    "hadamard_group_size use_codebook zero_point_dtype use_quantized_matmul use_quantized_matmul_conv "
    /* What the tensors show, or what follows from the type. */
    "use_svd svd_rank quant_embedding is_integer is_unsigned modules_to_not_use_matmul "
    /* How the modules and their codes were chosen. A codebook for scales needs a scale_dtype, which is refused. */
    "add_skip_keys minimum_allowed_* use_dynamic_quantization use_static_quantization dynamic_loss_* "
    "weights_dtype_order "
    "svd_steps codebook_steps use_codebook_scale use_stochastic_rounding "
    /* How a runtime should compute. */
    "dequantize_fp32 quantized_matmul_dtype non_blocking quantization_device return_device is_training use_grad_ckpt";

const Scheme sdnq_scheme = {
    .name = "sdnq",
    .title = "SDNQ",
    .signs = {{"svd_up", TYPES_FLOAT, "svd_down"}},
    .known_settings = known_settings,
    .overrides_key = "modules_quant_config",
    .known_overrides = known_settings,
    .take = take,
};
