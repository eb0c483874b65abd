/* The SVDQuant overlays of krea2-svdquant: a list of linear layers, and one safetensors file with their parts. */
#include <string.h>

#include "base/text.h"
#include "formats/containers/safetensors.h"
#include "formats/format.h"
#include "formats/layouts/svdquant/layer.h"
#include "formats/schemes/common/unknown_parts.h"

#define CONFIG_FILE "svdquant_config.json"
#define WEIGHTS_FILE "transformer_svdquant.safetensors"
#define FORMAT_TAG "krea2-svdquant-transformer-v1"
#define EARLY_FORMAT_TAG "krea2-svdquant-v1"
#define CODES_SUFFIX ".qweight_packed"

enum { DEFAULT_GROUP = 128 };

typedef struct {
    Model *model;
    const char *config_path;
    int64_t group; /* for entries without their own */
    Store store;
    NameTable names_by_key;
} Overlay;

static Probe probe(Location *location, Error *err)
{
    (void)err;
    bool is_overlay;
    if (location->file)
        is_overlay = !strcmp(location->file, CONFIG_FILE) || !strcmp(location->file, WEIGHTS_FILE);
    else
        is_overlay = folder_has(location->folder, CONFIG_FILE) || folder_has(location->folder, WEIGHTS_FILE);
    return is_overlay ? PROBE_YES : PROBE_NO;
}

static bool read_settings(Overlay *overlay, const json_t *config, Error *err)
{
    const json_t *tag = json_member(config, "format");
    if (!json_string_is(tag, FORMAT_TAG) && !json_string_is(tag, EARLY_FORMAT_TAG))
        return json_unsupported(config, "format", "\"" FORMAT_TAG "\"", err);
    int64_t bits;
    if (!json_get_int_or(config, "weight_bits", 4, 4, 4, &bits, err))
        return false;
    if (!json_get_int_or(config, "group_size", 1, LIMIT_ELEMENTS, DEFAULT_GROUP, &overlay->group, err))
        return false;
    if (!json_get_object(config, "layers", err))
        return false;
    overlay->model->base_component = json_get_string_or(config, "target_component", "transformer", err);
    return overlay->model->base_component != NULL;
}

static bool read_entry(const Overlay *overlay, const json_t *entry, SvdquantLayer *layer, Error *err)
{
    int64_t shape[2];
    int64_t group;
    if (!json_get_ints(entry, "shape", 1, LIMIT_ELEMENTS, 2, shape, err) ||
        !json_get_int_or(entry, "group_size", 1, LIMIT_ELEMENTS, overlay->group, &group, err))
        return false;
    *layer = (SvdquantLayer){.rows = (uint64_t)shape[0], .columns = (uint64_t)shape[1], .group = (uint64_t)group};
    return true;
}

/* A layer's parts are stored under its name with two underscores for each dot. */
static const char *claim_key(Overlay *overlay, const char *name, Error *err)
{
    char *key = arena_array(&overlay->model->arena, strlen(name) + 1, 2, err);
    char *out = key;
    if (!key)
        return NULL;
    for (const char *in = name; *in; in++) {
        if (*in == '.')
            out = mempcpy(out, "__", 2);
        else
            *out++ = *in;
    }
    const char *twin = names_get(&overlay->names_by_key, key);
    if (twin)
        return fail_null(err, "it and layer %s would both be stored as %s", twin, key);
    return names_put(&overlay->names_by_key, &overlay->model->arena, key, name, err) ? key : NULL;
}

/* The rank is that of l1: the config has the one that was asked for, which the converter may have lowered. */
static bool take_factors(Store *store, const char *key, SvdquantLayer *layer, Error *err)
{
    const Array *left = store_take(store, key, ".l1", TYPES_FLOAT, NULL, err);
    if (!left)
        return false;
    layer->left = left;
    layer->rank = left->shape.dims[1];
    if (!layer->rank || !shape_equal(&left->shape, &SHAPE(layer->rows, layer->rank)))
        return array_fail(left, err, "its shape is %s; expected [%" PRIu64 ", a rank of 1 or more]",
                          shape_text(&left->shape).text, layer->rows);
    layer->right = store_take(store, key, ".l2", TYPES_FLOAT, &SHAPE(layer->rank, layer->columns), err);
    return layer->right != NULL;
}

static bool take_parts(Store *store, const char *key, SvdquantLayer *layer, Error *err)
{
    const uint64_t groups = div_ceil(layer->columns, layer->group);
    const uint64_t row_bytes = div_ceil(groups * layer->group, 2);
    layer->codes = store_take(store, key, CODES_SUFFIX, TYPE_BIT(TYPE_U8), &SHAPE(layer->rows, row_bytes), err);
    if (!layer->codes)
        return false;
    layer->scales = store_take(store, key, ".weight_scales", TYPES_FLOAT, &SHAPE(layer->rows, groups), err);
    if (!layer->scales)
        return false;
    layer->smoothing = store_take(store, key, ".smooth_scale", TYPES_FLOAT, &SHAPE(layer->columns), err);
    return layer->smoothing && take_factors(store, key, layer, err);
}

static bool add_layer(Overlay *overlay, const char *name, const json_t *entry, Error *err)
{
    Model *model = overlay->model;
    SvdquantLayer *layer = arena_new(&model->arena, SvdquantLayer, err);
    if (!layer)
        return false;
    const char *key = claim_key(overlay, name, err);
    if (!key)
        return false;
    if (!read_entry(overlay, entry, layer, err) || !take_parts(&overlay->store, key, layer, err))
        return false;
    Tensor weight = svdquant_tensor(arena_printf(&model->arena, err, "%s.weight", name), layer);
    const Array *const parts[] = {layer->codes, layer->scales, layer->smoothing, layer->left, layer->right};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        if (!list_push(&weight.parts, &model->arena, parts[i], err))
            return false;
    }
    if (!model_add(model, &weight, err))
        return false;
    Array *bias = store_find(&overlay->store, key, ".bias");
    if (!bias)
        return true;
    if (!array_expect(bias, TYPES_FLOAT, &SHAPE(layer->rows), err))
        return false;
    const char *bias_name = arena_printf(&model->arena, err, "%s.bias", name);
    return model_add_array(model, bias, bias_name, err);
}

/* Other tensors are shown as stored, but one that belongs to a layer may mean that the formula has changed. */
static bool check_extra(const Overlay *overlay, const Array *array, Error *err)
{
    if (text_ends_with(array->name, CODES_SUFFIX))
        return array_fail(array, err, "it has no entry in \"layers\" of %s", overlay->config_path);
    AUTO_ARENA Arena scratch = {0};
    const char *key = arena_printf(&scratch, err, "%.*s", (int)strcspn(array->name, "."), array->name);
    if (!key)
        return false;
    const char *layer = names_get(&overlay->names_by_key, key);
    if (!layer)
        return true;
    Tensor *weight = names_get_joined(&overlay->model->by_name, layer, ".weight");
    return unknown_parts_reject(overlay->model, weight, array->name, err);
}

static bool add_tensors(Overlay *overlay, json_t *layers, Error *err)
{
    const char *name;
    const json_t *entry;
    json_object_foreach (layers, name, entry) {
        if (!add_layer(overlay, name, entry, err))
            return fail_in_file(err, "%s: layer %s", overlay->config_path, name);
    }
    list_each (const Array, array, &overlay->store.arrays) {
        if (!array->is_taken && !check_extra(overlay, array, err))
            return false;
    }
    return model_add_rest(overlay->model, &overlay->store, err);
}

static bool report_missing_base(Model *model, const json_t *config, Error *err)
{
    const char *base = json_string_value(json_member(config, "base_model"));
    return model_warn_and_withhold(
        model, err, "overlay_without_base",
        "%s is an overlay that holds only the quantized linear layers of %s; give that model as base=PATH",
        model->folder->path, base ? base : "another model");
}

static bool open_overlay(Model *model, Location *location, const Variant *variant, Error *err)
{
    (void)variant;
    Overlay overlay = {
        .model = model,
        .config_path = folder_path_of(location->folder, CONFIG_FILE, &model->arena, err),
    };
    if (!overlay.config_path)
        return false;
    json_t *config = folder_json(location->folder, CONFIG_FILE, &model->arena, err);
    if (!config)
        return false;
    if (!read_settings(&overlay, config, err))
        return fail_in_file(err, "%s", overlay.config_path);
    const Source *weights = folder_source(location->folder, WEIGHTS_FILE, CONTENT_PARSED, &model->arena, err);
    if (!weights || !safetensors_add_file(&overlay.store, weights, &model->arena, err))
        return false;
    if (!add_tensors(&overlay, json_member(config, "layers"), err))
        return false;
    if (json_object_update(model->metadata, config))
        return fail_memory(err);
    json_object_del(model->metadata, "layers");
    return location->has_base || report_missing_base(model, config, err);
}

const Format svdquant_format = {.name = "svdquant", .probe = probe, .open = open_overlay, .endings = {CONFIG_FILE}};
