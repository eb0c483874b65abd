#include "checkpoint/gguf/rope.h"

#include <math.h>
#include <string.h>

#include "checkpoint/gguf/evaluator.h"
#include "checkpoint/gguf/settings.h"
#include "checkpoint/gguf/stored.h"
#include "tensor/plain.h"

#define TOLERANCE 1e-5 /* relative; converters compute in f32 */

typedef struct {
    float values[MAX_HEAD_WIDTH / 2];
    size_t count;
} Divisors;

static bool is_close(double a, double b)
{
    return fabs(a - b) <= TOLERANCE * fabs(b);
}

/* transformers multiplies the share by the whole again and truncates, so a share that falls short is rounded up. */
static double share_of(int64_t part, int64_t whole)
{
    const double share = (double)part / (double)whole;
    return (int64_t)(share * (double)whole) == part ? share : nextafter(share, 1);
}

static bool take_divisors(Translation *translation, const char *name, int64_t rotated, Divisors *divisors)
{
    divisors->count = (size_t)rotated / 2;
    const Tensor *tensor = gguf_take_tensor(translation, name, &SHAPE(divisors->count));
    if (!tensor)
        return false;
    if (!tensor_array(tensor))
        return fail(translation->err, "tensor %s is %s; expected plain floats", name, tensor->encoding);
    if (!array_read_floats(tensor_array(tensor), divisors->count, divisors->values, translation->err))
        return false;
    for (size_t i = 0; i < divisors->count; i++) {
        if (!isfinite(divisors->values[i]) || divisors->values[i] <= 0)
            return fail(translation->err, "tensor %s holds %g; expected positive numbers", name, divisors->values[i]);
    }
    return true;
}

static bool put_scaling(Translation *translation, json_t *scaling)
{
    return json_put(translation->config, "rope_scaling", scaling, translation->err);
}

/* Llama 3 divides a frequency that turns t times in `context` positions by 1 / ((1 - s) / factor + s), where
 * s = (t - 1) / (high - 1), clamped to [0, 1]. Its low_freq_factor can always be scaled to that 1. In Llama 4 `high`
 * is 1 too, which leaves a step. */
typedef struct {
    double theta, factor, context, high;
} Llama3;

static double turns_per_position(const Llama3 *scaling, const Divisors *divisors, size_t i)
{
    return pow(scaling->theta, -(double)i / (double)divisors->count) / (2 * M_PI);
}

/* This is s in the formula above. */
static double smoothing(const Llama3 *scaling, double turns)
{
    if (turns >= scaling->high)
        return 1;
    if (turns <= 1)
        return 0;
    return (turns - 1) / (scaling->high - 1);
}

static bool reproduces(const Llama3 *scaling, const Divisors *divisors)
{
    const bool is_in_range = scaling->high >= 1 && scaling->high < MAX_SETTING && scaling->context >= 1 &&
                             scaling->context <= MAX_SETTING && scaling->factor > 1;
    if (!is_in_range)
        return false;
    for (size_t i = 0; i < divisors->count; i++) {
        const double turns = scaling->context * turns_per_position(scaling, divisors, i);
        const double s = smoothing(scaling, turns);
        if (!is_close(divisors->values[i], 1 / ((1 - s) / scaling->factor + s)))
            return false;
    }
    return true;
}

/* Where s is not clamped it is linear in the frequency, so the two ends of that stretch give the settings. */
static void fit_ramp(Llama3 *scaling, const Divisors *divisors)
{
    double x[2] = {0};
    double s[2] = {0};
    size_t found = 0;
    for (size_t i = 0; i < divisors->count; i++) {
        const double divisor = divisors->values[i];
        if (is_close(divisor, 1) || is_close(divisor, scaling->factor))
            continue;
        const size_t end = found ? 1 : 0;
        found++;
        x[end] = turns_per_position(scaling, divisors, i);
        s[end] = (scaling->factor / divisor - 1) / (scaling->factor - 1);
    }
    if (!found)
        scaling->high = 1;
    if (found < 2)
        return;
    const double slope = (s[0] - s[1]) / (x[0] - x[1]);
    const double offset = slope * x[1] - s[1];
    scaling->context = round(slope / offset);
    scaling->high = round(1000 * (1 + 1 / offset)) / 1000;
}

/* With at most one frequency on the ramp, many settings give the same divisors. This finds one of them. */
static void fit_step(Llama3 *scaling, const Divisors *divisors)
{
    size_t first_scaled = 0;
    while (divisors->values[first_scaled] == 1)
        first_scaled++;
    const double divisor = divisors->values[first_scaled];
    const double s = (scaling->factor / divisor - 1) / (scaling->factor - 1);
    const double x = turns_per_position(scaling, divisors, first_scaled);
    const double ratio_of_neighbours = pow(scaling->theta, 1 / (double)divisors->count);
    scaling->high = fmin((1 + ratio_of_neighbours) / 2, 4);
    scaling->context = floor((1 + s * (scaling->high - 1)) / x);
    if (!is_close(divisor, scaling->factor))
        scaling->high = 1 + (scaling->context * x - 1) / s;
}

static bool configure_llama3(Translation *translation, int64_t rotated)
{
    Divisors divisors;
    if (!take_divisors(translation, "rope_freqs.weight", rotated, &divisors))
        return false;
    bool has_effect = false;
    for (size_t i = 0; i < divisors.count; i++)
        has_effect |= divisors.values[i] != 1;
    if (!has_effect)
        return true;
    /* Llama 3.1's own settings are tried first. */
    Llama3 scaling = {
        .theta = json_number_value(json_object_get(translation->config, "rope_theta")),
        .factor = gguf_shortest_decimal(divisors.values[divisors.count - 1]),
        .context = 8192,
        .high = 4,
    };
    if (!reproduces(&scaling, &divisors))
        fit_ramp(&scaling, &divisors);
    if (!reproduces(&scaling, &divisors))
        fit_step(&scaling, &divisors);
    if (!reproduces(&scaling, &divisors))
        return fail(translation->err, "tensor rope_freqs.weight is no Llama 3 scaling, so a config cannot express it");
    return put_scaling(translation, json_pack("{ss sf sf sf sI}", "rope_type", "llama3", "factor", scaling.factor,
                                              "low_freq_factor", 1.0, "high_freq_factor", scaling.high,
                                              "original_max_position_embeddings", (json_int_t)scaling.context));
}

static bool put_divisors(Translation *translation, const char *tensor, int64_t rotated, const char *key)
{
    Divisors divisors;
    AUTO_JSON json_t *list = json_array();
    if (!take_divisors(translation, tensor, rotated, &divisors))
        return false;
    for (size_t i = 0; i < divisors.count; i++) {
        if (!json_push(list, json_real(gguf_shortest_decimal(divisors.values[i])), translation->err))
            return false;
    }
    return json_put(json_object_get(translation->config, "rope_scaling"), key, json_incref(list), translation->err);
}

/* Phi3Config has no attention factor of its own: it derives one from the two context lengths. */
static bool configure_long_rope(Translation *translation, int64_t rotated, int64_t context, int64_t original)
{
    const double stretch = (double)context / (double)original;
    const double derived = stretch > 1 ? sqrt(1 + log(stretch) / log((double)original)) : 1;
    double factor;
    if (!gguf_take_real(translation, "rope.scaling.attn_factor", 1, &factor))
        return false;
    if (!is_close(derived, factor))
        return fail(translation->err, "rope.scaling.attn_factor is %g; expected %g for these context lengths", factor,
                    derived);
    if (!put_scaling(translation, json_pack("{ss}", "type", "longrope")))
        return false;
    if (!put_divisors(translation, "rope_factors_long.weight", rotated, "long_factor"))
        return false;
    return put_divisors(translation, "rope_factors_short.weight", rotated, "short_factor");
}

/* Gemma 4 leaves the last frequencies out by dividing them by 1e30. */
static bool configure_proportional(Translation *translation, int64_t rotated)
{
    Divisors divisors;
    if (!take_divisors(translation, "rope_freqs.weight", rotated, &divisors))
        return false;
    size_t ones = 0;
    while (ones < divisors.count && divisors.values[ones] == 1)
        ones++;
    for (size_t i = ones; i < divisors.count; i++) {
        if (divisors.values[i] < 1e20F)
            return fail(translation->err, "tensor rope_freqs.weight holds %g; expected ones, and then 1e30",
                        divisors.values[i]);
    }
    return put_scaling(translation, json_pack("{ss sf}", "rope_type", "proportional", "partial_rotary_factor",
                                              share_of((int64_t)ones, (int64_t)divisors.count)));
}

static bool take_rotated_width(Translation *translation, int64_t *rotated)
{
    const RopeKind kind = translation->mapping->rope;
    int64_t width;
    if (!formula_integer(translation, "rope_head", 1, MAX_HEAD_WIDTH, &width) ||
        !formula_integer(translation, "count(rope.dimension_count, rope_head)", 1, MAX_SETTING, rotated))
        return false;
    const bool is_partial =
        kind == ROPE_PARTIAL || kind == ROPE_PARTIAL_BY_LAYER || (kind == ROPE_LONG && *rotated < width);
    if (*rotated % 2 || *rotated > width || (*rotated < width && !is_partial))
        return fail(translation->err, "rope.dimension_count is %" PRId64 "; expected an even head width, here %" PRId64,
                    *rotated, width);
    if (!is_partial)
        return true;
    const double share = share_of(*rotated, width);
    return json_put(translation->config, "partial_rotary_factor", json_real(share), translation->err);
}

/* llama.cpp has no dynamic scaling, so the converter drops it. A file that states a factor has lost nothing:
 * Hunyuan's scaling is already in its theta. */
static bool restore_dynamic(Translation *translation)
{
    if (json_member(translation->settings, "rope.scaling.factor"))
        return true;
    const json_t *type = gguf_base_rope(translation, "rope_type");
    if (!type)
        type = gguf_base_rope(translation, "type");
    json_t *factor = gguf_base_rope(translation, "factor");
    if (!json_string_is(type, "dynamic") || !factor)
        return true;
    return put_scaling(translation, json_pack("{ss sO}", "rope_type", "dynamic", "factor", factor));
}

static bool configure_linear_or_yarn(Translation *translation, const char *type, double factor)
{
    const bool is_yarn = !strcmp(type, "yarn");
    if (!is_yarn && strcmp(type, "linear"))
        return fail(translation->err, "rope.scaling.type is \"%.64s\"; expected none, linear or yarn", type);
    if (!put_scaling(translation, json_pack("{ss sf}", "rope_type", type, "factor", factor)))
        return false;
    return !is_yarn || gguf_apply_settings(translation, gguf_yarn_settings, translation->config);
}

static bool configure_scaling(Translation *translation, int64_t rotated)
{
    Error *err = translation->err;
    const RopeKind kind = translation->mapping->rope;
    Value type_value;
    Value factor_value;
    int64_t context;
    int64_t original;
    if (!formula_evaluate(translation, "text(rope.scaling.type, 'linear')", &type_value))
        return false;
    /* llama.cpp reads a factor of 0 as 1, and also knows it under an older key. */
    if (!formula_evaluate(translation, "number(rope.scaling.factor, number(rope.scale_linear, 0.0)) || 1.0",
                          &factor_value))
        return false;
    if (!formula_integer(translation, "context", 1, MAX_SETTING, &context))
        return false;
    if (!formula_integer(translation, "count(rope.scaling.original_context_length, context)", 1, MAX_SETTING,
                         &original))
        return false;
    const char *type = json_string_value(type_value.json);
    const double factor = factor_value.number;
    const bool is_scaled = strcmp(type, "none") != 0 && factor != 1;
    if (factor < 0 || (is_scaled && (kind == ROPE_LONG || kind == ROPE_PROPORTIONAL)))
        return fail(err, "rope scaling of type %.64s by %g has no counterpart in this architecture", type, factor);
    if (kind == ROPE_PROPORTIONAL)
        return configure_proportional(translation, rotated);
    if (kind == ROPE_LONG) {
        if (!json_put(translation->config, "original_max_position_embeddings", json_integer(original), err))
            return false;
        if (!gguf_has_tensor(translation, "rope_factors_long.weight"))
            return true;
        return configure_long_rope(translation, rotated, context, original);
    }
    /* A config has room for one kind of scaling. */
    if (is_scaled)
        return configure_linear_or_yarn(translation, type, factor);
    if (gguf_has_tensor(translation, "rope_freqs.weight"))
        return configure_llama3(translation, rotated);
    return restore_dynamic(translation);
}

bool gguf_configure_rope(Translation *translation)
{
    static const Setting theta[] = {{"rope_theta", "real(rope.freq_base, base_rope(rope_theta, usual_theta))"}, {0}};
    if (translation->mapping->rope == ROPE_NONE)
        return true;
    if (!gguf_apply_settings(translation, theta, translation->config))
        return false;
    int64_t rotated;
    return take_rotated_width(translation, &rotated) && configure_scaling(translation, rotated);
}

/* Moves the share of a head that rotates into the settings of each kind of layer. */
static bool put_shares_by_layer_type(Translation *translation)
{
    Error *err = translation->err;
    int64_t width;
    int64_t rotated;
    if (!formula_integer(translation, "rope_head", 1, MAX_HEAD_WIDTH, &width))
        return false;
    if (!formula_integer(translation, "count(rope.dimension_count_swa, count(rope.dimension_count, rope_head))", 1,
                         width, &rotated))
        return false;
    if (rotated % 2)
        return fail(err, "rope.dimension_count_swa is %" PRId64 "; expected an even number", rotated);
    static const char key[] = "partial_rotary_factor";
    json_t *config = translation->config;
    const json_t *parameters = json_member(config, "rope_parameters");
    if (!json_put(json_member(parameters, "full_attention"), key, json_incref(json_member(config, key)), err))
        return false;
    json_object_del(config, key);
    return json_put(json_member(parameters, "sliding_attention"), key, json_real(share_of(rotated, width)), err);
}

bool gguf_finish_rope(Translation *translation)
{
    static const Setting by_layer_type[] = {
        {"rope_parameters.full_attention", "is_set(rope_scaling) ? rope_scaling : none"},
        {"rope_parameters.full_attention.rope_type", "is_set(rope_scaling) ? none : 'default'"},
        {"rope_parameters.full_attention.rope_theta", "rope_theta"},
        {"rope_parameters.sliding_attention.rope_type", "'default'"},
        {"rope_parameters.sliding_attention.rope_theta", "real(rope.freq_base_swa, sliding_theta)"},
        {0},
    };
    json_t *config = translation->config;
    json_t *scaling = json_member(config, "rope_scaling");
    const RopeKind kind = translation->mapping->rope;
    if (kind != ROPE_FULL_LAYERS && kind != ROPE_PROPORTIONAL && kind != ROPE_PARTIAL_BY_LAYER) {
        if (!scaling || json_member(scaling, "rope_type") || json_member(scaling, "type"))
            return true;
        return json_put(scaling, "rope_type", json_string("default"), translation->err);
    }
    /* The settings add to the "rope_scaling" object itself, so transformers 4 gets a copy from before. */
    AUTO_JSON json_t *older_scaling = json_deep_copy(scaling);
    if (!gguf_apply_settings(translation, by_layer_type, config))
        return false;
    json_object_del(config, "rope_scaling");
    if (kind == ROPE_PARTIAL_BY_LAYER)
        return put_shares_by_layer_type(translation);
    /* transformers 4 passes over rope_parameters, and would run unscaled. It has no proportional kind. */
    if (!scaling || kind == ROPE_PROPORTIONAL)
        return true;
    return put_scaling(translation, json_incref(older_scaling));
}
