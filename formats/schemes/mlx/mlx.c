/* MLX: safetensors in which module P is P.weight (U32), P.scales and perhaps P.biases, described by config.json. */
#include <string.h>

#include "base/text.h"
#include "formats/schemes/common/scheme.h"
#include "formats/schemes/common/settings.h"
#include "formats/schemes/mlx/rotation.h"
#include "formats/schemes/mlx/sizes.h"

static bool is_packed(const Array *array)
{
    return array->type == TYPE_U32 && text_ends_with(array->name, ".weight");
}

static bool is_declared(const Folder *folder, const json_t *config, const Store *store)
{
    (void)folder;
    const json_t *settings = json_member(config, "quantization");
    if (!json_is_object(settings) || json_member(settings, "quant_method"))
        return false;
    if (json_member(settings, "bits") && !json_member(json_member(config, "quantization_config"), "quant_method"))
        return true;
    /* Either key may be left over from another conversion, so the tensors decide. */
    list_each (const Array, array, &store->arrays) {
        if (is_packed(array))
            return true;
    }
    return false;
}

static bool read_mode(const json_t *settings, PackedMode *mode, Error *err)
{
    const char *name = json_get_string_or(settings, "mode", "affine", err);
    if (!name)
        return false;
    for (*mode = 0; *mode < PACKED_MODES; (*mode)++) {
        if (!strcmp(name, packed_traits[*mode].name))
            return true;
    }
    return json_unsupported(settings, "mode", "affine, mxfp4, mxfp8 or nvfp4", err);
}

static bool read_size(const json_t *settings, const char *key, bool is_required, unsigned fallback, uint32_t *size,
                      Error *err)
{
    int64_t value = fallback;
    if ((is_required || json_member(settings, key)) && !json_get_int(settings, key, 1, UINT32_MAX, &value, err))
        return false;
    *size = (uint32_t)value;
    return true;
}

/* A module's own object inherits nothing from the top level. */
static bool read_settings(const json_t *top, const char *module, PackedRows *packed, Error *err)
{
    const json_t *own = json_member(top, module);
    const json_t *settings = json_is_object(own) ? own : top;
    if (own && !json_is_object(own) && !json_is_true(own))
        return json_unexpected(top, module, "true or an object, since the module is packed", err);
    if (!read_mode(settings, &packed->mode, err))
        return false;
    /* Shapes give only the product of the two sizes, and the top level has no defaults. */
    const bool is_required = settings == top && packed->mode == PACKED_AFFINE;
    const PackedTraits *defaults = &packed_traits[packed->mode];
    return read_size(settings, "bits", is_required, defaults->bits, &packed->bits, err) &&
           read_size(settings, "group_size", is_required, defaults->group, &packed->group, err);
}

static bool take_parts(Store *store, const char *module, PackedRows *packed, Error *err)
{
    packed->scales = store_take_optional(store, module, ".scales");
    packed->biases = store_take_optional(store, module, ".biases");
    packed->global_scales = store_take_optional(store, module, ".global_scale");
    const bool is_affine = packed->mode == PACKED_AFFINE;
    if (!packed->scales || (is_affine && !packed->biases))
        return array_fail(packed->weight, err, "%s.%s is missing", module, packed->scales ? "biases" : "scales");
    const Array *extra = NULL;
    if (packed->biases && !is_affine)
        extra = packed->biases;
    else if (packed->mode != PACKED_NVFP4)
        extra = packed->global_scales;
    if (extra)
        return array_fail(extra, err, "mode %s has no such part", packed_traits[packed->mode].name);
    return true;
}

static bool add_module(Model *model, Store *store, const json_t *settings, const NameTable *rotations, Array *weight,
                       Error *err)
{
    const char *module = text_without_suffix(&model->arena, weight->name, ".weight", err);
    if (!module)
        return false;
    weight->is_taken = true;
    PackedRows packed = {.weight = weight};
    if (!read_settings(settings, module, &packed, err)) {
        error_prefix(err, "\"quantization\" in config.json");
        return array_blame(weight, err);
    }
    Tensor tensor = {.name = weight->name};
    if (!take_parts(store, module, &packed, err))
        return false;
    if (!packed_rows_check(&packed, &tensor.shape, err))
        return false;
    if (packed.mode == PACKED_AFFINE) {
        if (!mlx_check_sizes(model, store, module, &packed, err))
            return false;
        /* That check may have corrected the sizes, and with them the shape. */
        if (!packed_rows_check(&packed, &tensor.shape, err))
            return false;
    }
    const Tensor *stored = packed_rows_create(tensor, &packed, &model->arena, err);
    const Tensor *restored = mlx_undo_rotation(rotations, module, stored, &model->arena, err);
    return restored && model_add(model, restored, err);
}

/* Scales whose weight is gone altogether look like a plain tensor. */
static bool refuse_orphans(const Store *store, Arena *arena, Error *err)
{
    list_each (const Array, array, &store->arrays) {
        if (array->is_taken || !text_ends_with(array->name, ".scales"))
            continue;
        const char *module = text_without_suffix(arena, array->name, ".scales", err);
        if (!module)
            return false;
        if (!store_find(store, module, ".weight"))
            return array_fail(array, err, "%s.weight is missing", module);
    }
    return true;
}

/* The object mixes general settings with modules that have their own. */
static bool review_settings(Model *model, const Store *store, const json_t *settings, Error *err)
{
    static const char known[] = "bits group_size mode";
    AUTO_JSON json_t *general = json_object();
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)settings, key, value) {
        const bool is_module =
            json_is_false(value) || strchr(key, '.') || store_find(store, key, ".weight") || json_member(value, "bits");
        const bool is_handled =
            is_module ? settings_review(model, value, known, err) : json_put(general, key, json_incref(value), err);
        if (!is_handled)
            return false;
    }
    return settings_review(model, general, known, err);
}

static bool take(const Quantized *quantized)
{
    Model *model = quantized->model;
    Store *store = quantized->store;
    Error *err = quantized->err;
    const json_t *settings = json_member(model->config, "quantization");
    PackedMode mode;
    if (!read_mode(settings, &mode, err))
        return fail_in(err, "\"quantization\" in config.json");
    NameTable rotations = {0};
    if (!mlx_read_rotations(model, store, &rotations, err))
        return false;
    list_each (Array, array, &store->arrays) {
        if (is_packed(array) && !add_module(model, store, settings, &rotations, array, err))
            return false;
    }
    model->dialect = DIALECT_MLX;
    return review_settings(model, store, settings, err) && refuse_orphans(store, &model->arena, err);
}

const Scheme mlx_scheme = {
    .name = "mlx",
    .title = "MLX",
    .signs = {{"weight", TYPE_BIT(TYPE_U32), "scales"}},
    .take = take,
    .is_declared = is_declared,
};
