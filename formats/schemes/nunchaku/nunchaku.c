/* Nunchaku's SVDQuant files, under the names of the diffusers model that they were made from. */
#include <string.h>

#include "base/text.h"
#include "formats/discovery/declaration.h"
#include "formats/schemes/nunchaku/bias.h"
#include "formats/schemes/nunchaku/classes.h"
#include "formats/schemes/nunchaku/layers.h"
#include "tensor/derived.h"

/* The layers of this class have their original names and order. */
static const NunchakuClass lite = {.name = "nunchaku_lite", .rules = (const NunchakuRule[]){{0}}};
static const NunchakuRule unchanged = {.stored = ""};

/* Cuts the tensor into the rule's originals. A NULL tensor fails. */
static bool add_as_originals(const Quantized *quantized, const char *module, const NunchakuRule *rule,
                             const Tensor *tensor, const char *suffix)
{
    Arena *arena = &quantized->model->arena;
    Error *err = quantized->err;
    uint64_t count = 1;
    while (count < MAX_ORIGINALS && rule->originals[count])
        count++;
    if (!tensor)
        return false;
    if (count > 1 && (!tensor->shape.rank || tensor->shape.dims[0] % count))
        return fail(err, "tensor %s%s: its shape %s does not divide into %" PRIu64 " layers", module, suffix,
                    shape_text(&tensor->shape).text, count);
    for (uint64_t i = 0, rows = tensor->shape.dims[0] / count; i < count; i++) {
        const Tensor *part = count > 1 ? derived_narrow(tensor, 0, i * rows, rows, arena, err) : tensor;
        if (!part)
            return false;
        Tensor named = *part;
        named.name = arena_printf(arena, err, "%.*s%s%s", (int)(strlen(module) - strlen(rule->stored)), module,
                                  rule->originals[i] ? rule->originals[i] : rule->stored, suffix);
        if (!model_add(quantized->model, &named, err))
            return false;
    }
    return true;
}

static bool join_after(const Quantized *quantized, const char *module, const NunchakuRule *rule, NunchakuLayer *layer,
                       BiasTerms *terms)
{
    Arena *arena = &quantized->model->arena;
    Error *err = quantized->err;
    const int parent_length = (int)(strlen(module) - strlen(rule->stored));
    Matrix matrix = {.quantized = quantized,
                     .stem = arena_printf(arena, err, "%.*s%s", parent_length, module, rule->after)};
    NunchakuLayer first;
    if (!matrix.stem || !nunchaku_take_linear(&matrix, &first))
        return false;
    const uint64_t rows = layer->weight->shape.dims[0];
    if (matrix.layout.rows != rows)
        return fail(err, "%s has %" PRIu64 " outputs; expected the %" PRIu64 " of %s", matrix.stem, matrix.layout.rows,
                    rows, module);
    terms->biases[1] = first.bias;
    const Tensor *const both[] = {first.weight, layer->weight};
    const Shape joined = SHAPE(rows, matrix.layout.columns + layer->weight->shape.dims[1]);
    layer->weight = derived_join(both, 2, rows, &joined, arena, err);
    return layer->weight;
}

static bool add_layer(const Quantized *quantized, const char *module, const Array *codes, void *context)
{
    const NunchakuClass *class = context;
    const NunchakuRule *rule = nunchaku_rule(class, module);
    const bool is_modulation = codes->type == TYPE_I32;
    const bool is_unlisted = !rule && class->lists_every_layer;
    const bool expects_modulation = rule && rule->interleaved;
    /* Such a layer is given back, since it may be the first half of one that comes later. What is left is refused. */
    if (is_unlisted || (class != &lite && is_modulation != expects_modulation)) {
        store_find(quantized->store, module, ".qweight")->is_taken = false;
        return true;
    }
    if (!rule)
        rule = &unchanged;
    Matrix matrix = {.quantized = quantized, .stem = module};
    NunchakuLayer layer;
    const bool is_taken = is_modulation ? nunchaku_take_modulation(&matrix, max_u64(rule->interleaved, 1), &layer)
                                        : nunchaku_take_linear(&matrix, &layer);
    if (!is_taken)
        return false;
    BiasTerms terms = {.biases = {layer.bias}, .shifted = rule->is_shifted ? layer.residual : NULL};
    if (rule->after && !join_after(quantized, module, rule, &layer, &terms))
        return false;
    if (!add_as_originals(quantized, module, rule, layer.weight, ".weight"))
        return false;
    if (terms.biases[1] || terms.shifted)
        return add_as_originals(quantized, module, rule,
                                nunchaku_bias(&terms, &quantized->model->arena, quantized->err), ".bias");
    return !layer.bias || add_as_originals(quantized, module, rule, layer.bias, ".bias");
}

static bool rename_plain(const Quantized *quantized, const NunchakuClass *class, const char *suffix)
{
    Arena *arena = &quantized->model->arena;
    list_each (Array, array, &quantized->store->arrays) {
        if (array->is_taken || !text_ends_with(array->name, suffix) || !(TYPES_FLOAT & TYPE_BIT(array->type)))
            continue;
        const char *module = text_without_suffix(arena, array->name, suffix, quantized->err);
        if (!module)
            return false;
        const NunchakuRule *rule = nunchaku_rule(class, module);
        if (!rule || !rule->originals[0] || rule->after)
            continue;
        array->is_taken = true;
        if (!add_as_originals(quantized, module, rule, derived_floats(array, arena, quantized->err), suffix))
            return false;
    }
    return true;
}

static bool is_lite(const json_t *config)
{
    return json_string_is(json_member(declaration_in_config(config), "quant_method"), lite.name);
}

static const Array *find_scales(const Store *store)
{
    list_each (const Array, array, &store->arrays) {
        if (text_ends_with(array->name, ".wscales"))
            return array;
    }
    return NULL;
}

static bool is_declared(const Folder *folder, const json_t *config, const Store *store)
{
    (void)folder;
    return is_lite(config) || find_scales(store);
}

/* A single file has JSON texts in its header. */
static bool parse_header(const Quantized *quantized, const char *key, json_t **value)
{
    const char *text = json_string_value(json_member(quantized->store->metadata, key));
    if (!text)
        return true;
    json_t *parsed = json_parse(text, strlen(text), JSON_LAST_KEY_WINS, quantized->err);
    if (!parsed)
        return fail_in(quantized->err, "safetensors metadata %s", key);
    *value = json_keep(&quantized->model->arena, parsed, quantized->err);
    return *value;
}

static bool refuse_class(const Quantized *quantized, const char *name)
{
    const Array *scales = find_scales(quantized->store);
    const char *path = scales ? scales->span.source->path : quantized->model->folder->path;
    return fail_file(
        quantized->err, ERROR_UNSUPPORTED,
        "%s: its config's \"_class_name\" is %s; expected FLUX, Qwen-Image, SDXL or Z-Image, for which qfs knows "
        "what Nunchaku shifts and interleaves",
        path, name ? name : "missing");
}

static bool take(const Quantized *quantized)
{
    Model *model = quantized->model;
    json_t *settings = (json_t *)declaration_in_config(model->config);
    if (!parse_header(quantized, "config", &model->config))
        return false;
    if (!parse_header(quantized, "quantization_config", &settings))
        return false;
    if (!quantized_review(quantized, settings))
        return false;
    const char *name = json_string_value(json_member(model->config, "_class_name"));
    const bool says_lite = json_string_is(json_member(settings, "quant_method"), lite.name) || is_lite(model->config);
    const NunchakuClass *class = says_lite ? &lite : nunchaku_class(name);
    if (!class)
        return refuse_class(quantized, name);
    const bool lacks_half = folder_has(model->folder, "transformer_blocks.safetensors") &&
                            !folder_has(model->folder, "unquantized_layers.safetensors");
    if (!quantized_each(quantized, ".qweight", add_layer, (void *)class))
        return false;
    if (!quantized_refuse_ending(
            quantized, ".qweight",
            "qfs does not know such a layer in Nunchaku's models of this class, or its other half is missing"))
        return false;
    if (!rename_plain(quantized, class, ".weight"))
        return false;
    if (!rename_plain(quantized, class, ".bias"))
        return false;
    if (lacks_half)
        return model_warn_and_withhold(model, quantized->err, "missing_file",
                                       "unquantized_layers.safetensors is missing; is the download complete?");
    return true;
}

const Scheme nunchaku_scheme = {
    .name = "nunchaku",
    .title = "Nunchaku",
    .signs = {{"qweight", TYPES_ANY, "wscales"}, {"wscales", TYPES_ANY}},
    .known_settings = "weight activation rank compute_dtype skip_refiners svdq_* awq_*",
    .take = take,
    .is_declared = is_declared,
    .has_single_files = true,
};
