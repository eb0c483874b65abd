/* AWQ. In its usual layout, GEMM, with R outputs, C inputs and G groups, a module has:
 *
 *   qweight  I32 [C, R / 8]  a word holds eight outputs, as TILE_NIBBLES
 *   qzeros   I32 [G, R / 8]  packed as qweight is
 *   scales   float [G, R]
 *
 * Quark adds a "pack_method", which may be TILE_NIBBLES_IN_ORDER, and without a zero point its nibbles are signed. */
#include "formats/schemes/awq.h"

#include <string.h>

#include "base/text.h"
#include "formats/schemes/gemv.h"
#include "formats/schemes/marlin.h"

enum { BITS = 4, DEFAULT_GROUP_SIZE = 128, SAMPLED_WORDS = 16 };

enum { GEMM, GEMV, GEMV_FAST, MARLIN };

/* Three keys can name the layout, and a writer that sets one may leave another at its default. */
static bool find_layout(const json_t *json, int *layout, Error *err)
{
    static const char *const layout_keys[] = {"version", "format", "checkpoint_format"};
    static const char *const layouts[] = {
        [GEMM] = "gemm", [GEMV] = "gemv", [GEMV_FAST] = "gemv_fast", [MARLIN] = "marlin", NULL};
    static const char *const pack_methods[] = {"reorder", "order", NULL};
    for (size_t i = 0; i < COUNT_OF(layout_keys); i++) {
        const char *word = json_string_value(json_member(json, layout_keys[i]));
        if (!settings_expect_word(json, layout_keys[i], layouts, err))
            return false;
        for (int other = GEMV; word && other <= MARLIN; other++) {
            if (!strcasecmp(word, layouts[other]))
                *layout = other;
        }
    }
    return settings_expect_word(json, "pack_method", pack_methods, err);
}

static bool parse_settings(const json_t *json, AwqSettings *settings, bool *has_zero_points, Error *err)
{
    const char *bits_key = json_member(json, "w_bit") ? "w_bit" : "bits";
    const char *group_key = json_member(json, "q_group_size") ? "q_group_size" : "group_size";
    int64_t bits;
    if (!json_get_int_or(json, bits_key, BITS, BITS, BITS, &bits, err))
        return false;
    if (!json_get_bool_or(json, "zero_point", true, has_zero_points, err))
        return false;
    if (!json_get_int_or(json, group_key, -1, LIMIT_ELEMENTS, DEFAULT_GROUP_SIZE, &settings->group_size, err))
        return false;
    const char *pack_method = json_string_value(json_member(json, "pack_method"));
    settings->layout = pack_method && !strcasecmp(pack_method, "order") ? TILE_NIBBLES_IN_ORDER : TILE_NIBBLES;
    settings->is_signed = pack_method && !*has_zero_points;
    return settings->group_size || json_unexpected(json, group_key, "a positive size, or -1", err);
}

/* A symmetric grid's zero points are all 8 if its nibbles are unsigned, and all 0 if they are signed. */
static bool check_signs(const Quantized *quantized, AwqSettings *settings)
{
    list_each (const Array, array, &quantized->store->arrays) {
        uint32_t words[SAMPLED_WORDS];
        const uint64_t count = min_u64(array->span.bytes / sizeof *words, SAMPLED_WORDS);
        if (!text_ends_with(array->name, ".qzeros") || !count)
            continue;
        if (!span_read(array->span, 0, words, count * sizeof *words, quantized->err))
            return false;
        const uint32_t contradicting_word = settings->is_signed ? TILE_NIBBLE_SIGNS : 0;
        const bool are_all_equal = !memcmp(words, words + 1, (count - 1) * sizeof *words);
        if (words[0] != contradicting_word || !are_all_equal)
            return true;
        settings->is_signed = !settings->is_signed;
        return model_warn(quantized->model, quantized->err, "mislabelled_zero_points",
                          "%s: against the config, these show that the codes are %s, and they are read so", array->name,
                          settings->is_signed ? "signed" : "unsigned");
    }
    return true;
}

static bool add_weight(const Quantized *quantized, const char *module, const Array *qweight, void *context)
{
    static const ZeroCoding as_stored = ZEROS_AS_STORED;
    const AwqSettings *settings = context;
    if (!quantized_expect_rank(qweight, TYPE_BIT(TYPE_I32), 2, quantized->err))
        return false;
    QWeight weight = {
        .layout = settings->layout,
        .bits = BITS,
        .is_signed = settings->is_signed,
        .zero_coding = &as_stored,
        .rows = qweight->shape.dims[1] * TILE_ROWS,
        .index.columns = qweight->shape.dims[0],
        .qweight = *qweight,
    };
    qweight_set_group_size(&weight, settings->group_size);
    const int64_t usual_size = json_integer_value(json_member(quantized->settings, "group_size"));
    if (!settings->group_size && !qweight_fit_group_size(quantized, module, &weight, usual_size))
        return false;
    return qweight_add(quantized, module, "awq4", &weight);
}

/* Where no layer before it can absorb a weight's per-channel factors, as after a GELU, AWQ wraps the activation in a
 * module that divides by them. The dense model has no such module, and would load and run without it. */
static bool check_activations(const Quantized *quantized)
{
    list_each (const Array, array, &quantized->store->arrays) {
        if (!array->is_taken && array->shape.rank == 1 && text_ends_with(array->name, ".scales"))
            return model_withhold_checkpoint(quantized->model, quantized->err,
                                             "tensor %s divides an activation, which the dense model does not do",
                                             array->name);
    }
    return true;
}

bool awq_take_modules(const Quantized *quantized, AwqSettings settings)
{
    return quantized_each(quantized, ".qweight", add_weight, &settings) && check_activations(quantized);
}

static bool take(const Quantized *quantized)
{
    AwqSettings settings;
    bool has_zero_points;
    int layout = GEMM;
    if (!find_layout(quantized->settings, &layout, quantized->err))
        return quantized_blame_settings(quantized);
    if (!parse_settings(quantized->settings, &settings, &has_zero_points, quantized->err))
        return quantized_blame_settings(quantized);
    if (layout == MARLIN)
        return marlin_take_modules(quantized, ".qweight", ".scales") && check_activations(quantized);
    if (layout != GEMM)
        return gemv_take_modules(quantized, layout == GEMV_FAST, settings.group_size) && check_activations(quantized);
    if (json_object_size(json_member(quantized->settings, "dynamic")))
        settings.group_size = 0;
    if (!has_zero_points && !check_signs(quantized, &settings))
        return false;
    return awq_take_modules(quantized, settings);
}

const Scheme awq_scheme = {
    .name = "awq",
    .title = "AWQ",
    .signs = {{"qweight", TYPES_ANY}, {"qzeros", TYPES_ANY}},
    .known_settings = "bits w_bit group_size q_group_size zero_point sym version format checkpoint_format pack_method "
                      "desc_act data_type dynamic",
    .overrides_key = "dynamic",
    .known_overrides = "bits group_size sym zero_point desc_act",
    .take = take,
    .code_types = TYPES_INTEGER,
};
