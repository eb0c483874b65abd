/* GPTQ. With R outputs, C inputs, b bits and G groups, a module has:
 *
 *   qweight  I32 [C * b / 32, R]        each column is a bit stream
 *   qzeros   I32 [G, ceil(R * b / 32)]  each row is a bit stream
 *   scales   float [G, R]
 *   g_idx    I32 [C]                    absent from old files */
#include <strings.h>

#include "formats/codecs/qweight.h"
#include "kernels/numbers.h"

enum { SAMPLED_MODULES = 4, SAMPLED_BYTES = 256 };

static const char *const encodings[] = {[2] = "gptq2", [3] = "gptq3", [4] = "gptq4", [8] = "gptq8"};

typedef struct {
    int64_t bits, group_size;
    const char *version; /* "gptq" or "gptq_v2"; NULL while nothing has said */
    bool is_symmetric;
    bool has_overrides; /* of those settings, for modules that regular expressions pick */
    unsigned sampled;
} Settings;

static bool is_known_width(uint64_t bits)
{
    return bits < COUNT_OF(encodings) && encodings[bits];
}

static bool is_v1(const Settings *settings)
{
    return !settings->version || !strcasecmp(settings->version, "gptq");
}

/* The version has two keys, in either of two files. All that are there must agree. */
static bool parse_version(const json_t *json, Settings *settings, Error *err)
{
    static const char *const keys[] = {"checkpoint_format", "format"}, *const versions[] = {"gptq", "gptq_v2", NULL};
    if (json_is_true(json_member(json, "is_marlin_format")))
        return json_unsupported(json, "is_marlin_format", "false: qfs does not read the Marlin layout", err);
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const char *version = json_string_value(json_member(json, keys[i]));
        if (!quantized_expect_word(json, keys[i], versions, err))
            return false;
        if (version && settings->version && strcasecmp(version, settings->version))
            return fail(err, "\"%s\" is \"%s\", but the model is also labelled \"%s\"", keys[i], version,
                        settings->version);
        settings->version = version ? version : settings->version;
    }
    return true;
}

static bool parse_settings(const json_t *json, Settings *settings, Error *err)
{
    *settings = (Settings){.has_overrides = json_object_size(json_member(json, "dynamic"))};
    if (!parse_version(json, settings, err) || !json_get_int(json, "bits", 1, 32, &settings->bits, err) ||
        !json_get_int_or(json, "group_size", -1, LIMIT_ELEMENTS, -1, &settings->group_size, err) ||
        !json_get_bool_or(json, "sym", true, &settings->is_symmetric, err))
        return false;
    if (!is_known_width((uint64_t)settings->bits))
        return json_unsupported(json, "bits", "2, 3, 4 or 8", err);
    return settings->group_size || json_unexpected(json, "group_size", "a positive size, or -1", err);
}

static bool parse_side_file(Quantized quantized, Settings *settings)
{
    Model *model = quantized.model;
    quantized.file = "quantize_config.json";
    if (!folder_has(model->folder, quantized.file))
        return true;
    const json_t *json = folder_json(model->folder, quantized.file, &model->arena, quantized.err);
    return json && (parse_version(json, settings, quantized.err) || quantized_blame_settings(&quantized)) &&
           (model->checkpoint_error || quantized_check_rotation(model, json, quantized.err));
}

/* Every zero point of a symmetric weight is 2^(b - 1), so a few of them show whether they are stored less one. */
static bool check_version(const Quantized *quantized, const Settings *settings, const QWeight *weight)
{
    uint8_t sample[SAMPLED_BYTES + 1] = {0};
    const unsigned bits = weight->bits, middle = 1U << (bits - 1);
    const uint64_t count = min_u64(weight->rows, SAMPLED_BYTES * 8 / bits);
    if (!span_read(weight->qzeros.span, 0, sample, div_ceil(count * bits, 8), quantized->err))
        return false;
    uint64_t as_v1 = 0, as_v2 = 0;
    for (uint64_t position = 0; position < count * bits; position += bits) {
        const unsigned field = LOAD(uint16_t, sample + position / 8) >> position % 8 & (2 * middle - 1);
        as_v1 += field == middle - 1;
        as_v2 += field == middle;
    }
    const bool v1 = is_v1(settings);
    if ((v1 ? as_v2 : as_v1) == count)
        return array_fail(
            &weight->qzeros, quantized->err,
            "its zero points are stored as %u, as \"checkpoint_format\": \"%s\" has them; expected %u for "
            "a symmetric model labelled \"%s\". Every weight would be off by one step: correct the label",
            middle - !v1, v1 ? "gptq_v2" : "gptq", middle - v1, v1 ? "gptq" : "gptq_v2");
    return (v1 ? as_v1 : as_v2) == count || settings->has_overrides ||
           model_warn(quantized->model, quantized->err, "asymmetric_zero_points",
                      "%s: the model is declared symmetric, but these zero points are not; they are used as stored, "
                      "and cannot confirm the \"checkpoint_format\"",
                      weight->qzeros.name);
}

/* Where the config overrides some modules, shapes give what its regular expressions would. */
static bool infer_settings(const Quantized *quantized, const char *module, QWeight *weight)
{
    const Array *scales = store_take(quantized->store, module, ".scales", TYPES_FLOAT, NULL, quantized->err);
    if (!scales || !quantized_expect_rank(scales, TYPES_FLOAT, 2, quantized->err) ||
        !quantized_expect_rank(&weight->index.stored, TYPE_BIT(TYPE_I32), 1, quantized->err))
        return false;
    const uint64_t columns = weight->index.stored.shape.dims[0], stream_bits = 32 * weight->qweight.shape.dims[0];
    if (stream_bits % columns || !is_known_width(stream_bits / columns))
        return array_fail(&weight->qweight, quantized->err,
                          "it has %" PRIu64 " bits for %" PRIu64 " inputs; expected 2, 3, 4 or 8 for each", stream_bits,
                          columns);
    weight->bits = (unsigned)(stream_bits / columns);
    weight->index.columns = columns;
    weight->index.groups = scales->shape.dims[0];
    return true;
}

static bool apply_settings(const Settings *settings, QWeight *weight, Error *err)
{
    GroupIndex *index = &weight->index;
    const uint64_t stream_bits = 32 * weight->qweight.shape.dims[0];
    weight->bits = (unsigned)settings->bits;
    if (stream_bits % weight->bits)
        return array_fail(&weight->qweight, err, "its shape is %s; expected a whole number of %u-bit codes in a column",
                          shape_text(&weight->qweight.shape).text, weight->bits);
    index->columns = stream_bits / weight->bits;
    index->group_columns = settings->group_size > 0 ? (uint64_t)settings->group_size : index->columns;
    index->groups = div_ceil(index->columns, index->group_columns);
    return !index->stored.name || array_expect(&index->stored, TYPE_BIT(TYPE_I32), &SHAPE(index->columns), err);
}

static bool add_weight(const Quantized *quantized, const char *module, const Array *qweight, void *context)
{
    Settings *settings = context;
    if (!quantized_expect_rank(qweight, TYPE_BIT(TYPE_I32), 2, quantized->err))
        return false;
    QWeight weight = {
        .layout = TILE_STREAMS,
        .zeros_are_less_one = is_v1(settings),
        .rows = qweight->shape.dims[1],
        .qweight = *qweight,
    };
    const Array *g_idx = store_take_optional(quantized->store, module, ".g_idx");
    if (g_idx)
        weight.index.stored = *g_idx;
    else if (json_is_true(json_member(quantized->settings, "desc_act")) && settings->group_size > 0)
        return array_fail(qweight, quantized->err, "%s.g_idx is missing, which \"desc_act\" needs", module);

    return (g_idx && settings->has_overrides ? infer_settings(quantized, module, &weight)
                                             : apply_settings(settings, &weight, quantized->err)) &&
           qweight_add(quantized, module, encodings[weight.bits], &weight) &&
           (!settings->is_symmetric || settings->sampled++ >= SAMPLED_MODULES ||
            check_version(quantized, settings, &weight));
}

static bool take(const Quantized *quantized)
{
    Settings settings;
    return (parse_settings(quantized->settings, &settings, quantized->err) || quantized_blame_settings(quantized)) &&
           parse_side_file(*quantized, &settings) && quantized_each(quantized, ".qweight", add_weight, &settings);
}

const Scheme gptq_scheme = {
    .name = "gptq",
    .title = "GPTQ",
    .signs = {{"qweight", TYPES_ANY}, {"qzeros", TYPES_ANY}},
    .take = take,
    .code_types = TYPES_INTEGER,
};
