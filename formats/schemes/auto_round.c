/* Intel's AutoRound, whose "packing_format" borrows another scheme's tensors: GPTQ's at any width from 2 to 8, AWQ's,
 * the float formats of compressed-tensors, or FP8. Any module may have settings of its own; its shapes show them. */
#include <string.h>

#include "base/text.h"
#include "formats/schemes/awq.h"
#include "formats/schemes/compressed_tensors/compressed_tensors.h"
#include "formats/schemes/fp8.h"

static bool add_gptq_weight(const Quantized *quantized, const char *module, const Array *qweight, void *context)
{
    ZeroCheck *check = context;
    Error *err = quantized->err;
    const Array *zeros = store_take(quantized->store, module, ".qzeros", TYPE_BIT(TYPE_I32), NULL, err);
    if (!zeros || !quantized_expect_rank(zeros, TYPE_BIT(TYPE_I32), 2, err))
        return false;
    if (!quantized_expect_rank(qweight, TYPE_BIT(TYPE_I32), 2, err))
        return false;
    const uint64_t rows = qweight->shape.dims[1];
    const uint64_t stream_bits = 32 * qweight->shape.dims[0];
    const uint64_t bits = 32 * zeros->shape.dims[1] / rows;
    if (bits < 2 || bits > 8 || bits * rows != 32 * zeros->shape.dims[1] || stream_bits % bits)
        return array_fail(zeros, err, "its shape is %s beside codes of %s; expected both to hold codes of 2 to 8 bits",
                          shape_text(&zeros->shape).text, shape_text(&qweight->shape).text);
    QWeight weight = {
        .layout = TILE_STREAMS,
        .bits = (unsigned)bits,
        .zero_coding = check->coding,
        .rows = rows,
        .index.columns = stream_bits / bits,
        .qweight = *qweight,
    };
    const Array *g_idx = store_take_optional(quantized->store, module, ".g_idx");
    if (g_idx) {
        weight.index.stored = *g_idx;
        if (!array_expect(g_idx, TYPE_BIT(TYPE_I32), &SHAPE(weight.index.columns), err))
            return false;
    }
    int64_t group_size;
    const json_t *own = json_member(json_member(quantized->settings, "extra_config"), module);
    const json_t *holder = json_member(own, "group_size") ? own : quantized->settings;
    if (!json_get_int_or(holder, "group_size", -1, LIMIT_ELEMENTS, -1, &group_size, err))
        return quantized_blame_settings(quantized);
    if (!qweight_fit_group_size(quantized, module, &weight, group_size))
        return false;
    if (!qweight_add(quantized, module, gptq_encodings[bits], &weight))
        return false;
    return zero_check_sample(check, quantized->model, zeros, weight.bits, rows, err);
}

static bool take_gptq(const Quantized *quantized, ZeroCoding label)
{
    ZeroCheck check = {
        .coding = arena_copy(&quantized->model->arena, &label, sizeof label, quantized->err),
        .less_one = ZEROS_PLUS_ONE,
        .is_symmetric = json_is_true(json_member(quantized->settings, "sym")),
        .may_vary = json_object_size(json_member(quantized->settings, "extra_config")),
    };
    if (!check.coding || !quantized_each(quantized, ".qweight", add_gptq_weight, &check))
        return false;
    return zero_check_settle(&check, quantized->model, quantized->err);
}

static bool take_gptq_plus_one(const Quantized *quantized)
{
    return take_gptq(quantized, ZEROS_PLUS_ONE);
}

static bool take_gptq_as_stored(const Quantized *quantized)
{
    return take_gptq(quantized, ZEROS_AS_STORED);
}

static bool take_awq(const Quantized *quantized)
{
    return awq_take_modules(quantized, (AwqSettings){.layout = TILE_NIBBLES});
}

static bool take_floats(const Quantized *quantized)
{
    static const CompressedConfig mx_and_nv = {
        .schemes =
            {
                {.bits = 4, .block_rows = 1, .block_columns = 32, .is_float = true, .is_symmetric = true},
                {.bits = 8, .block_rows = 1, .block_columns = 32, .is_float = true, .is_symmetric = true},
                {.bits = 4, .block_rows = 1, .block_columns = 16, .is_float = true, .is_symmetric = true},
            },
        .scheme_count = 3,
    };
    return compressed_take_modules(quantized, &mx_and_nv);
}

typedef struct {
    const char *name;
    bool (*take)(const Quantized *quantized);
    const char *data_types[2]; /* how a "data_type" may begin; others have the same tensors and other numbers */
} PackingFormat;

static const PackingFormat packings[] = {
    {"auto_round:auto_gptq", take_gptq_plus_one, {"int"}},
    {"auto_round:gptq", take_gptq_plus_one, {"int"}},
    {"auto", take_gptq_plus_one, {"int"}},
    {"auto_round", take_gptq_as_stored, {"int"}},
    {"auto_round:gptqmodel", take_gptq_as_stored, {"int"}},
    {"auto_round:auto_awq", take_awq, {"int"}},
    {"auto_round:awq", take_awq, {"int"}},
    {"auto_round:llm_compressor", take_floats, {"mx_fp", "nv_fp"}},
    {"auto_round:fp8_static", fp8_take_modules, {"fp"}},
};

static const PackingFormat *find_packing(const json_t *settings, Error *err)
{
    /* Old releases name only the kernel. */
    const char *backend = json_string_value(json_member(settings, "backend"));
    const char *usual = backend && strstr(backend, "awq") ? "auto_round:awq" : "auto";
    const char *name = json_get_string_or(settings, "packing_format", usual, err);
    for (size_t i = 0; name && i < COUNT_OF(packings); i++) {
        if (!strcmp(name, packings[i].name))
            return &packings[i];
    }
    return as_null(json_unsupported(
        settings, "packing_format",
        "auto_round, alone or with :auto_gptq, :gptqmodel, :auto_awq, :llm_compressor or :fp8_static", err));
}

static bool check_data_type(const json_t *settings, const char *usual, const PackingFormat *packing, Error *err)
{
    const char *const *starts = packing->data_types;
    const char *type = json_get_string_or(settings, "data_type", usual, err);
    if (!type)
        return false;
    if (json_integer_value(json_member(settings, "bits")) >= 16)
        return true;
    if (text_starts_with(type, starts[0]) || (starts[1] && text_starts_with(type, starts[1])))
        return true;
    return fail_as(err, ERROR_UNSUPPORTED, "\"data_type\" is \"%s\"; expected %s%s%s for the packing %s", type,
                   starts[0], starts[1] ? " or " : "", starts[1] ? starts[1] : "", packing->name);
}

static bool check_data_types(const json_t *settings, const PackingFormat *packing, Error *err)
{
    const char *module;
    const json_t *own;
    json_t *overrides = json_member(settings, "extra_config");
    json_object_foreach (overrides, module, own) {
        if (!check_data_type(own, packing->data_types[0], packing, err))
            return fail_in(err, "%s", module);
    }
    return check_data_type(settings, "int", packing, err);
}

static bool take(const Quantized *quantized)
{
    const PackingFormat *packing = find_packing(quantized->settings, quantized->err);
    if (!packing || !check_data_types(quantized->settings, packing, quantized->err))
        return quantized_blame_settings(quantized);
    quantized_omit_runtime_scales(quantized);
    return packing->take(quantized);
}

const Scheme auto_round_scheme = {
    .name = "auto-round",
    .title = "AutoRound",
    .alias = "intel/auto-round",
    .known_settings = "bits group_size sym data_type packing_format extra_config",
    .overrides_key = "extra_config",
    .known_overrides = "bits group_size sym data_type",
    .take = take,
    .code_types = TYPES_INTEGER | TYPES_FP8,
};
