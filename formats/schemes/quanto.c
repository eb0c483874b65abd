/* optimum-quanto. At 8 bits, weight._data has the weight's shape, and weight._scale is for all of it or for each row.
 *
 * At b = 2 or 4 bits the flat weight is N groups of g: W = q * _scale[n] - _shift[n]. weight._data._data is
 * U8 [ceil(N * b / 8), g], and each of its bytes holds codes of groups that are as far apart as it has rows. */
#include <string.h>

#include "base/text.h"
#include "formats/schemes/common/matrix.h"
#include "io/views/fields.h"
#include "tensor/derived.h"

static const char packed[] = ".weight._data._data";

/* quanto does not store the shape, so this infers the number of rows. Returns 0 if nothing shows it. */
static uint64_t find_rows(const Matrix *matrix, uint64_t groups, uint64_t group)
{
    static const struct {
        const char *ending;
        bool writes_hidden;
    } modules[] = {{".q_proj"},
                   {".k_proj"},
                   {".v_proj"},
                   {".gate_proj"},
                   {".up_proj"},
                   {"lm_head"},
                   {".o_proj", .writes_hidden = true},
                   {".down_proj", .writes_hidden = true}};
    if (group % 32 || group > 128)
        return groups;
    const Array *bias = matrix_part(matrix, ".bias");
    if (bias)
        return shape_elements(&bias->shape);
    const json_int_t hidden = json_integer_value(json_member(matrix->quantized->model->config, "hidden_size"));
    for (size_t i = 0; hidden > 0 && i < COUNT_OF(modules); i++) {
        if (!text_ends_with(matrix->stem, modules[i].ending))
            continue;
        if (modules[i].writes_hidden)
            return (uint64_t)hidden;
        const uint64_t elements = groups * group;
        return elements % (uint64_t)hidden ? 0 : elements / (uint64_t)hidden;
    }
    return 0;
}

/* The shapes give the width, unless there is one group. The map must agree. */
static unsigned find_bits(const Matrix *matrix, const json_t *map, uint64_t groups, uint64_t lines)
{
    const json_t *label = json_member(json_member(map, matrix->stem), "weights");
    if (lines == div_ceil(groups, 2) && (!label || json_string_is(label, "qint4")))
        return 4;
    if (lines == div_ceil(groups, 4) && (!label || json_string_is(label, "qint2")))
        return 2;
    return 0;
}

static bool add_packed(Matrix *matrix, const json_t *map)
{
    Arena *arena = matrix_arena(matrix);
    Error *err = matrix->quantized->err;
    const Array *codes = matrix_take_rank(matrix, packed, TYPE_BIT(TYPE_U8), 2);
    if (!codes)
        return false;
    const Array *scales = matrix_take_rank(matrix, ".weight._scale", TYPES_FLOAT, 2);
    if (!scales)
        return false;
    const uint64_t groups = scales->shape.dims[0];
    const uint64_t group = codes->shape.dims[1];
    if (!array_expect(scales, TYPES_FLOAT, &SHAPE(groups, 1), err))
        return false;
    const Array *shifts = matrix_take(matrix, ".weight._shift", TYPES_FLOAT, &scales->shape);
    if (!shifts)
        return false;
    const unsigned bits = find_bits(matrix, map, groups, codes->shape.dims[0]);
    if (!bits)
        return array_fail(codes, err,
                          "its shape is %s; expected %" PRIu64 " groups at the 2 or 4 bits that the map gives it",
                          shape_text(&codes->shape).text, groups);
    const uint64_t rows = find_rows(matrix, groups, group);
    if (!rows || groups % rows)
        return array_fail_as(
            codes, err, ERROR_UNSUPPORTED,
            "quanto does not store its shape, and neither a bias nor \"hidden_size\" gives one that fits its %" PRIu64
            " groups of %" PRIu64,
            groups, group);
    matrix_set_shape(matrix, rows, groups / rows * group);
    matrix->layout.block_columns = group;
    matrix->layout.formula = FORMULA_BIAS;
    matrix->layout.scales = *scales;
    matrix->layout.shift_values = derived_times(derived_floats(shifts, arena, err), -1, arena, err);
    if (!matrix->layout.shift_values)
        return false;
    const Fields fields = {
        .span = codes->span, .item_bytes = 1, .bits = bits, .count = 8 / bits, .slab = codes->span.bytes};
    if (!matrix_set_codes(matrix, fields_view(&fields, arena, err), 8, NULL))
        return false;
    return matrix_add(matrix, matrix_tensor(matrix, bits == 4 ? "int4" : "int2"));
}

static bool add_weight(const Quantized *quantized, const char *module, const Array *scales, void *map)
{
    (void)scales;
    Matrix matrix = {.quantized = quantized, .stem = module};
    if (matrix_part(&matrix, packed))
        return add_packed(&matrix, map);
    if (!matrix_set_numbers(&matrix, matrix_take(&matrix, ".weight._data", TYPE_BIT(TYPE_I8) | TYPES_FP8, NULL)))
        return false;
    if (!matrix_take_row_scales(&matrix, ".weight._scale"))
        return false;
    return matrix_add(&matrix, matrix_tensor(&matrix, matrix_encoding(&matrix)));
}

static bool take(const Quantized *quantized)
{
    Model *model = quantized->model;
    json_t *map = NULL;
    for (size_t i = 0; i < MAX_SETTINGS_FILES && !map; i++) {
        const char *file = quantized->scheme->settings_files[i];
        if (!folder_has(model->folder, file))
            continue;
        map = folder_json(model->folder, file, &model->arena, quantized->err);
        if (!map)
            return false;
    }
    quantized_omit_runtime_scales(quantized);
    return settings_review_each(model, map, "weights activations", quantized->err) &&
           quantized_each(quantized, ".weight._scale", add_weight, map);
}

static bool is_scale(const Array *array)
{
    return text_ends_with(array->name, ".weight._scale");
}

const Scheme quanto_scheme = {
    .name = "quanto",
    .title = "quanto",
    .signs = {{"._data", TYPES_CODES}},
    .settings_files = {"quanto_qmap.json", "quantization_map.json"},
    .header_key = "quantization_map_base64",
    .known_settings = "weights weights_dtype activations",
    .take = take,
    .describes_itself = is_scale,
};
