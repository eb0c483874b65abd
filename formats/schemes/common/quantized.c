#include "formats/schemes/common/quantized.h"

#include <string.h>

#include "base/text.h"

/* Each list ends with NULL. */
static const char *const activation_parts[] = {
    ".input_scale",
    ".input_zero_point",
    ".input_global_scale",
    ".activation_scale",
    ".output_scale",
    ".output_zero_point",
    ".output_global_scale",
    ".qscale_act",
    ".input_activation_scale",
    ".output_activation_scale",
    NULL,
};
static const char *const kv_cache_parts[] = {
    ".q_scale",      ".k_scale",      ".v_scale",       ".kv_scale",      ".prob_scale", ".q_zero_point",
    ".k_zero_point", ".v_zero_point", ".k_cache_scale", ".v_cache_scale", NULL,
};

static bool ends_with_any(const char *text, const char *const *endings)
{
    for (; *endings; endings++) {
        if (text_ends_with(text, *endings))
            return true;
    }
    return false;
}

bool quantized_review(const Quantized *quantized, const json_t *settings)
{
    const Scheme *scheme = quantized->scheme;
    const json_t *overrides = scheme->overrides_key ? json_member(settings, scheme->overrides_key) : NULL;
    return settings_review(quantized->model, settings, scheme->known_settings, quantized->err) &&
           settings_review_each(quantized->model, overrides, scheme->known_overrides, quantized->err);
}

bool quantized_blame_settings(const Quantized *quantized)
{
    return fail_in_file(quantized->err, "%s/%s: %s", quantized->model->folder->path, quantized->file,
                        quantized->model->format);
}

bool quantized_each(const Quantized *quantized, const char *suffix, AddWeight *add, void *context)
{
    return quantized_each_if(quantized, suffix, NULL, add, context);
}

bool quantized_each_if(const Quantized *quantized, const char *suffix, ArrayTest *test, AddWeight *add, void *context)
{
    list_each (Array, array, &quantized->store->arrays) {
        if (array->is_taken || !text_ends_with(array->name, suffix))
            continue;
        if (test && !test(quantized->store, array))
            continue;
        array->is_taken = true;
        const char *stem = text_without_suffix(&quantized->model->arena, array->name, suffix, quantized->err);
        if (!stem || !add(quantized, stem, array, context))
            return false;
        for (const char *const *part = activation_parts; *part; part++)
            store_take_optional(quantized->store, stem, *part);
    }
    return true;
}

bool quantized_refuse_ending(const Quantized *quantized, const char *ending, const char *reason)
{
    list_each (const Array, array, &quantized->store->arrays) {
        if (!array->is_taken && text_ends_with(array->name, ending))
            return array_fail_as(array, quantized->err, ERROR_UNSUPPORTED, "%s", reason);
    }
    return true;
}

bool quantized_expect_rank(const Array *array, TypeSet types, unsigned rank, Error *err)
{
    if (!array_expect(array, types, NULL, err))
        return false;
    if (array->shape.rank != rank || !array->span.bytes)
        return array_fail(array, err, "its shape is %s; expected rank %u, with no empty axis",
                          shape_text(&array->shape).text, rank);
    return true;
}

Array quantized_scales(const Array *scales)
{
    Array copy = *scales;
    if (copy.type == TYPE_U8)
        copy.type = TYPE_E8M0;
    return copy;
}

void quantized_omit_runtime_scales(const Quantized *quantized)
{
    list_each (Array, array, &quantized->store->arrays) {
        array->is_runtime_only =
            ends_with_any(array->name, kv_cache_parts) || ends_with_any(array->name, activation_parts);
        quantized->model->quantizes_activations |= array->is_runtime_only;
    }
}
