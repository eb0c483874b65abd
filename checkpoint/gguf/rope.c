/* Rotary embeddings. GGUF keeps some kinds of scaling as settings, and others as tensors of one divisor for each
 * frequency. The config uses the keys of transformers 4, which version 5 reads too. */
#include "checkpoint/gguf/rope.h"

#include <math.h>
#include <string.h>

#include "tensor/plain.h"

#define TOLERANCE 1e-5 /* relative; converters compute in f32 */

typedef struct {
    float values[MAX_HEAD_WIDTH / 2];
    size_t count;
} Divisors;

static bool has_tensor(const Translation *translation, const char *name)
{
    return names_get(&translation->model->by_name, name);
}

static bool is_close(double a, double b)
{
    return fabs(a - b) <= TOLERANCE * fabs(b);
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
 * s = (t - 1) / (high - 1), clamped to [0, 1]. Its low_freq_factor can always be scaled to that 1. */
typedef struct {
    double theta, factor, context, high;
} Llama3;

static double turns_per_position(const Llama3 *scaling, const Divisors *divisors, size_t i)
{
    return pow(scaling->theta, -(double)i / (double)divisors->count) / (2 * M_PI);
}

static bool reproduces(const Llama3 *scaling, const Divisors *divisors)
{
    bool is_equal = scaling->high > 1 && scaling->high < MAX_SETTING && scaling->context >= 1 &&
                    scaling->context <= MAX_SETTING && scaling->factor > 1;
    for (size_t i = 0; is_equal && i < divisors->count; i++) {
        const double turns = scaling->context * turns_per_position(scaling, divisors, i);
        const double s = fmin(fmax((turns - 1) / (scaling->high - 1), 0), 1);
        is_equal = is_close(divisors->values[i], 1 / ((1 - s) / scaling->factor + s));
    }
    return is_equal;
}

/* Where s is not clamped it is linear in the frequency, so the two ends of that stretch give the settings. */
static void fit_ramp(Llama3 *scaling, const Divisors *divisors)
{
    double x[2] = {0}, s[2] = {0};
    size_t found = 0;
    for (size_t i = 0; i < divisors->count; i++) {
        const double divisor = divisors->values[i];
        if (is_close(divisor, 1) || is_close(divisor, scaling->factor))
            continue;
        const size_t end = found++ > 0;
        x[end] = turns_per_position(scaling, divisors, i);
        s[end] = (scaling->factor / divisor - 1) / (scaling->factor - 1);
    }
    if (found < 2)
        return;
    const double slope = (s[0] - s[1]) / (x[0] - x[1]), offset = slope * x[1] - s[1];
    scaling->context = round(slope / offset);
    scaling->high = round(1000 * (1 + 1 / offset)) / 1000;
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
    Llama3 scaling = {
        .theta = json_number_value(json_object_get(translation->config, "rope_theta")),
        .factor = gguf_shortest_decimal(divisors.values[divisors.count - 1]),
        .context = 8192,
        .high = 4,
    };
    if (!reproduces(&scaling, &divisors))
        fit_ramp(&scaling, &divisors);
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
static bool configure_long_rope(Translation *translation, int64_t rotated, int64_t original)
{
    const double stretch = (double)gguf_configured(translation, "max_position_embeddings") / (double)original;
    const double derived = stretch > 1 ? sqrt(1 + log(stretch) / log((double)original)) : 1;
    double factor;
    if (!gguf_take_real(translation, "rope.scaling.attn_factor", 1, &factor))
        return false;
    if (!is_close(derived, factor))
        return fail(translation->err, "rope.scaling.attn_factor is %g; expected %g for these context lengths", factor,
                    derived);
    return put_scaling(translation, json_pack("{ss}", "type", "longrope")) &&
           put_divisors(translation, "rope_factors_long.weight", rotated, "long_factor") &&
           put_divisors(translation, "rope_factors_short.weight", rotated, "short_factor");
}

static bool configure_yarn(Translation *translation, double factor, int64_t original)
{
    double fast, slow;
    return gguf_take_real(translation, "rope.scaling.yarn_beta_fast", 32, &fast) &&
           gguf_take_real(translation, "rope.scaling.yarn_beta_slow", 1, &slow) &&
           put_scaling(translation,
                       json_pack("{ss sf sf sf sI}", "rope_type", "yarn", "factor", factor, "beta_fast", fast,
                                 "beta_slow", slow, "original_max_position_embeddings", (json_int_t)original));
}

static bool take_rotated_width(Translation *translation, int64_t *rotated)
{
    const int64_t width = gguf_configured(translation, "head_dim");
    if (!gguf_take_count(translation, "rope.dimension_count", width, rotated))
        return false;
    /* transformers truncates the product. */
    const double fraction = (double)*rotated / (double)width;
    const bool can_be_partial =
        translation->mapping->has_long_rope && fraction < 1 && (int64_t)((double)width * fraction) == *rotated;
    if (*rotated % 2 || (*rotated != width && !can_be_partial))
        return fail(translation->err, "rope.dimension_count is %" PRId64 "; expected an even head width, here %" PRId64,
                    *rotated, width);
    return *rotated == width ||
           json_put(translation->config, "partial_rotary_factor", json_real(fraction), translation->err);
}

/* llama.cpp reads a factor of 0 as 1, and also knows it under an older key. */
static bool take_factor(Translation *translation, double *factor)
{
    const char *key =
        json_member(translation->settings, "rope.scaling.factor") ? "rope.scaling.factor" : "rope.scale_linear";
    const json_t *value = json_member(translation->settings, key);
    if (json_is_number(value) && json_number_value(value) == 0)
        json_object_del(translation->settings, key);
    return gguf_take_real(translation, key, 1, factor);
}

bool gguf_configure_rope(Translation *translation)
{
    Error *err = translation->err;
    const int64_t context = gguf_configured(translation, "max_position_embeddings");
    const char *type = json_get_string_or(translation->settings, "rope.scaling.type", "linear", err);
    int64_t rotated, original;
    double factor;
    if (!type || !take_rotated_width(translation, &rotated) || !take_factor(translation, &factor) ||
        !gguf_take_count(translation, "rope.scaling.original_context_length", context, &original))
        return false;
    json_object_del(translation->settings, "rope.scaling.type"); /* the metadata keeps `type` alive */
    const bool is_scaled = strcmp(type, "none") != 0 && factor != 1;

    if (translation->mapping->has_long_rope) {
        if (is_scaled)
            return fail(err, "rope scaling of type %.64s by %g has no counterpart in this architecture", type, factor);
        return json_put(translation->config, "original_max_position_embeddings", json_integer(original), err) &&
               (!has_tensor(translation, "rope_factors_long.weight") ||
                configure_long_rope(translation, rotated, original));
    }
    /* llama.cpp applies rope_freqs only to Llama, and a config has room for one kind of scaling. */
    if (!is_scaled)
        return !translation->mapping->has_interleaved_heads || !has_tensor(translation, "rope_freqs.weight") ||
               configure_llama3(translation, rotated);
    if (!strcmp(type, "linear"))
        return put_scaling(translation, json_pack("{ss sf}", "rope_type", type, "factor", factor));
    if (!strcmp(type, "yarn"))
        return configure_yarn(translation, factor, original);
    return fail(err, "rope.scaling.type is \"%.64s\"; expected none, linear or yarn", type);
}
