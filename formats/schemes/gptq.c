/* GPTQ. With R outputs, C inputs, b bits and G groups, a module has:
 *
 *   qweight  I32 [C * b / 32, R]        each column is a bit stream
 *   qzeros   I32 [G, ceil(R * b / 32)]  each row is a bit stream
 *   scales   float [G, R]
 *   g_idx    I32 [C]                    absent from old files */
#include <string.h>

#include "base/text.h"
#include "formats/codecs/qweight.h"
#include "formats/schemes/marlin.h"

typedef struct {
    int64_t bits, group_size;
    bool is_marlin;
    const char *version;   /* "gptq", "gptq_v2" or "marlin"; NULL while nothing has said */
    const char *gptqmodel; /* the release that wrote it, or NULL */
    ZeroCheck zeros;
} Settings;

/* GPTQModel stores the other widths as bit planes. */
static bool is_known_width(uint64_t bits)
{
    return (bits >= 2 && bits <= 4) || bits == 8;
}

/* The writers are listed as in "meta": {"quantizer": ["optimum:1.24.0", "gptqmodel:6.0.3"]}. The oldest files have one
 * string there. */
static void note_writer(const json_t *json, Settings *settings)
{
    static const char prefix[] = "gptqmodel:";
    const json_t *writers = json_member(json_member(json, "meta"), "quantizer");
    for (size_t i = 0; i < max_u64(json_array_size(writers), 1); i++) {
        const char *writer = json_string_value(json_is_array(writers) ? json_array_get(writers, i) : writers);
        if (writer && !strncasecmp(writer, prefix, strlen(prefix)))
            settings->gptqmodel = writer + strlen(prefix);
    }
}

/* The version has two keys, in either of two files. All that are there must agree. */
static bool parse_version(const json_t *json, Settings *settings, Error *err)
{
    static const char *const keys[] = {"checkpoint_format", "format"};
    static const char *const versions[] = {"gptq", "gptq_v2", "marlin", NULL};
    if (json_is_true(json_member(json, "awq_gemm_checkpoint")))
        return json_unsupported(json, "awq_gemm_checkpoint", "false: qfs does not read AWQ's layout as GPTQ", err);
    settings->is_marlin |= json_is_true(json_member(json, "is_marlin_format"));
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const char *version = json_string_value(json_member(json, keys[i]));
        if (!settings_expect_word(json, keys[i], versions, err))
            return false;
        if (version && settings->version && strcasecmp(version, settings->version))
            return fail(err, "\"%s\" is \"%s\", but the model is also labelled \"%s\"", keys[i], version,
                        settings->version);
        if (version)
            settings->version = version;
    }
    note_writer(json, settings);
    return true;
}

static bool parse_settings(const json_t *json, Settings *settings, Error *err)
{
    *settings = (Settings){.zeros.may_vary = json_object_size(json_member(json, "dynamic"))};
    if (!parse_version(json, settings, err))
        return false;
    if (!json_get_int(json, "bits", 1, 32, &settings->bits, err))
        return false;
    if (!json_get_int_or(json, "group_size", -1, LIMIT_ELEMENTS, -1, &settings->group_size, err))
        return false;
    if (!json_get_bool_or(json, "sym", true, &settings->zeros.is_symmetric, err))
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
    if (!json)
        return false;
    if (!parse_version(json, settings, quantized.err))
        return quantized_blame_settings(&quantized);
    return quantized_review(&quantized, json);
}

/* Where the config overrides some modules, shapes give what its regular expressions would. */
static bool infer_settings(const Quantized *quantized, const char *module, QWeight *weight)
{
    const Array *scales = store_take(quantized->store, module, ".scales", TYPES_FLOAT, NULL, quantized->err);
    if (!scales || !quantized_expect_rank(scales, TYPES_FLOAT, 2, quantized->err))
        return false;
    if (!quantized_expect_rank(&weight->index.stored, TYPE_BIT(TYPE_I32), 1, quantized->err))
        return false;
    const uint64_t columns = weight->index.stored.shape.dims[0];
    const uint64_t stream_bits = 32 * weight->qweight.shape.dims[0];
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
    qweight_set_group_size(weight, settings->group_size);
    return !index->stored.name || array_expect(&index->stored, TYPE_BIT(TYPE_I32), &SHAPE(index->columns), err);
}

static bool add_weight(const Quantized *quantized, const char *module, const Array *qweight, void *context)
{
    Settings *settings = context;
    if (!quantized_expect_rank(qweight, TYPE_BIT(TYPE_I32), 2, quantized->err))
        return false;
    QWeight weight = {
        .layout = TILE_STREAMS,
        .zero_coding = settings->zeros.coding,
        .rows = qweight->shape.dims[1],
        .qweight = *qweight,
    };
    const Array *g_idx = store_take_optional(quantized->store, module, ".g_idx");
    if (g_idx)
        weight.index.stored = *g_idx;
    else if (json_is_true(json_member(quantized->settings, "desc_act")) && settings->group_size > 0)
        return array_fail(qweight, quantized->err, "%s.g_idx is missing, which \"desc_act\" needs", module);

    const bool is_sized = g_idx && settings->zeros.may_vary ? infer_settings(quantized, module, &weight)
                                                            : apply_settings(settings, &weight, quantized->err);
    if (!is_sized || !qweight_add(quantized, module, gptq_encodings[weight.bits], &weight))
        return false;
    const Array *zeros = store_find(quantized->store, module, ".qzeros");
    return zero_check_sample(&settings->zeros, quantized->model, zeros, weight.bits, weight.rows, quantized->err);
}

static bool take_marlin(const Quantized *quantized, const Settings *settings)
{
    if (!quantized_refuse_ending(quantized, ".qweight",
                                 "the config says that the layout is Marlin's, which has B in its place"))
        return false;
    if (settings->bits != 4) {
        json_unsupported(quantized->settings, "bits", "4 for Marlin", quantized->err);
        return quantized_blame_settings(quantized);
    }
    return marlin_take_modules(quantized, ".B", ".s");
}

static bool has_doubtful_zero_points(const ZeroCheck *zeros, const char *release)
{
    if (!release || !text_starts_with(release, "6.1.") || !zeros->sampled[3])
        return false;
    const bool is_newer_way_ruled_out = zeros->ruled_out >> ZEROS_V1 & 1;
    return *zeros->coding == ZEROS_V1_OLD_GPTQMODEL && !is_newer_way_ruled_out;
}

static bool take(const Quantized *quantized)
{
    Model *model = quantized->model;
    Error *err = quantized->err;
    Settings settings;
    if (!parse_settings(quantized->settings, &settings, err))
        return quantized_blame_settings(quantized);
    if (!parse_side_file(*quantized, &settings))
        return false;
    if (settings.is_marlin || (settings.version && !strcasecmp(settings.version, "marlin")))
        return take_marlin(quantized, &settings);
    ZeroCheck *zeros = &settings.zeros;
    const char *release = settings.gptqmodel;
    zeros->less_one = release && text_compare_natural(release, "7") < 0 ? ZEROS_V1_OLD_GPTQMODEL : ZEROS_V1;
    const ZeroCoding label =
        settings.version && strcasecmp(settings.version, "gptq") ? ZEROS_AS_STORED : zeros->less_one;
    zeros->coding = arena_copy(&model->arena, &label, sizeof label, err);
    if (!zeros->coding)
        return false;
    if (!quantized_each(quantized, ".qweight", add_weight, &settings))
        return false;
    if (!zero_check_settle(zeros, model, err))
        return false;
    if (!has_doubtful_zero_points(zeros, release))
        return true;
    return model_warn(model, err, "doubtful_zero_points",
                      "GPTQModel changed how it stores 3-bit zero points during %s; they are read the older way",
                      release);
}

const Scheme gptq_scheme = {
    .name = "gptq",
    .title = "GPTQ",
    .signs = {{"qweight", TYPES_ANY}, {"qzeros", TYPES_ANY}},
    .known_settings = "bits group_size sym desc_act checkpoint_format format is_marlin_format awq_gemm_checkpoint "
                      "data_type dynamic",
    .overrides_key = "dynamic",
    .known_overrides = "bits group_size sym desc_act data_type",
    .take = take,
    .code_types = TYPES_INTEGER,
};
