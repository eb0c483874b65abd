/* VPTQ models: Hugging Face folders in which each prefix P with a P.centroids.weight is a quantized layer. */
#include <string.h>

#include "base/text.h"
#include "formats/schemes/common/scheme.h"
#include "formats/schemes/common/settings.h"
#include "formats/schemes/vptq/config.h"
#include "formats/schemes/vptq/decoder.h"

/* Upstream stores uint16 under any of these dtypes, because some libraries lack it. */
#define TYPES_RAW_16 (TYPE_BIT(TYPE_I16) | TYPE_BIT(TYPE_U16) | TYPE_BIT(TYPE_F16))

static const struct {
    const char *suffix;
    const char *switched_by; /* the keys of an entry that decide whether the part exists */
} parts[VPTQ_PARTS] = {
    [VPTQ_CENTROIDS] = {".centroids.weight", "\"num_centroids\""},
    [VPTQ_INDICES] = {".indices", "\"num_centroids\""},
    [VPTQ_RESIDUAL_CENTROIDS] = {".res_centroids.weight", "\"num_res_centroids\""},
    [VPTQ_RESIDUAL_INDICES] = {".res_indices", "\"num_res_centroids\" and \"is_indice_packed\""},
    [VPTQ_OUTLIER_CENTROIDS] = {".outlier_centroids.weight", "\"outlier_size\""},
    [VPTQ_OUTLIER_INDICES] = {".outlier_indices", "\"outlier_size\""},
    [VPTQ_PERMUTATION] = {".perm", "\"enable_perm\""},
    [VPTQ_SCALES] = {".weight_scale", "\"enable_norm\""},
    [VPTQ_SHIFTS] = {".weight_bias", "\"enable_norm\""},
};

typedef struct {
    Model *model;
    Store *store;
    const char *config_path;
    VptqEntries entries;
    List sorted; /* the store's arrays */
} Loader;

/* A layer while its parts are being found. */
typedef struct {
    Store *store;
    const char *name;
    VptqLayer *layer;
    VptqFlags flags;
} Draft;

static bool is_declared(const Folder *folder, const json_t *config, const Store *store)
{
    (void)folder;
    (void)store;
    return vptq_settings(config);
}

static bool take(const Draft *draft, VptqPart part, TypeSet types, Shape shape, Error *err)
{
    if (!store_find(draft->store, draft->name, parts[part].suffix))
        return fail(err, "tensor %s%s is missing; expected it because of %s", draft->name, parts[part].suffix,
                    parts[part].switched_by);
    draft->layer->parts[part] = store_take(draft->store, draft->name, parts[part].suffix, types, &shape, err);
    return draft->layer->parts[part];
}

/* Each row of packed indices is padded to a word. */
static bool take_plane(const Draft *draft, const VptqPlane *plane, Error *err)
{
    if (!plane->entries)
        return true;
    const bool is_packed = draft->flags.is_packed && plane->indices == VPTQ_INDICES;
    const uint64_t row = is_packed ? div_ceil(plane->group_columns * plane->field.code_bits, 32) : plane->group_columns;
    if (!take(draft, plane->centroids, TYPES_FLOAT, SHAPE(plane->groups, plane->entries * plane->length), err))
        return false;
    const TypeSet index_types = is_packed ? TYPE_BIT(TYPE_I32) : TYPES_RAW_16;
    const uint64_t slabs = div_ceil(draft->layer->rows, plane->length);
    return take(draft, plane->indices, index_types, SHAPE(plane->groups, slabs, row), err);
}

static bool take_parts(const Draft *draft, Error *err)
{
    const VptqLayer *layer = draft->layer;
    for (VptqPlaneKind kind = 0; kind < VPTQ_PLANES; kind++) {
        if (!take_plane(draft, &layer->planes[kind], err))
            return false;
    }
    /* Without outlier columns these have no effect. */
    store_take_optional(draft->store, draft->name, parts[VPTQ_OUTLIER_CENTROIDS].suffix);
    store_take_optional(draft->store, draft->name, parts[VPTQ_OUTLIER_INDICES].suffix);

    const TypeSet places = TYPE_BIT(TYPE_I64) | (layer->columns <= UINT16_MAX + 1 ? TYPES_RAW_16 : 0);
    if (draft->flags.has_permutation && !take(draft, VPTQ_PERMUTATION, places, SHAPE(layer->columns), err))
        return false;
    const Shape norm = SHAPE(layer->has_row_norm ? layer->rows : layer->columns);
    if (!draft->flags.has_norm)
        return true;
    return take(draft, VPTQ_SCALES, TYPES_FLOAT, norm, err) && take(draft, VPTQ_SHIFTS, TYPES_FLOAT, norm, err);
}

/* `suffix` is what follows the name of a layer that has taken its parts. */
static bool check_member(const Array *array, const char *suffix, Error *err)
{
    if (!strcmp(suffix, ".bias"))
        return true;
    if (!strcmp(suffix, ".weight"))
        return array_fail(array, err, "the layer has a codebook too; expected one or the other");
    for (VptqPart part = 0; part < VPTQ_PARTS; part++) {
        if (!strcmp(suffix, parts[part].suffix))
            return array->is_taken || array_fail(array, err, "it is switched off by %s", parts[part].switched_by);
    }
    return array_fail_as(array, err, ERROR_UNSUPPORTED,
                         "qfs does not know this part of a VPTQ layer, and without it the weights may be wrong");
}

static bool check_members(const Loader *loader, const char *name, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    const char *prefix = arena_printf(&scratch, err, "%s.", name);
    if (!prefix)
        return false;
    const List members = store_arrays_under(&loader->sorted, prefix);
    list_each (const Array, array, &members) {
        if (!check_member(array, array->name + strlen(name), err))
            return false;
    }
    return true;
}

static bool add_layer(const Loader *loader, const char *name, Error *err)
{
    Model *model = loader->model;
    const json_t *entry = vptq_entry(&loader->entries, name);
    if (!entry)
        return fail(err, "it has a codebook but no entry");
    const Array *indices = store_find(loader->store, name, parts[VPTQ_INDICES].suffix);
    const Array *bias = store_find(loader->store, name, ".bias");
    Draft draft = {.store = loader->store, .name = name, .layer = arena_new(&model->arena, VptqLayer, err)};
    if (!draft.layer || !vptq_read_entry(entry, indices, bias, draft.layer, &draft.flags, err))
        return false;
    if (!settings_review(model, entry, vptq_entry_keys, err))
        return false;
    if (!take_parts(&draft, err))
        return false;
    if (!check_members(loader, name, err))
        return false;
    if (draft.flags.has_bias && !bias)
        return fail(err, "tensor %s.bias is missing; expected it because of \"bias\"", name);
    if (bias && !array_expect(bias, TYPES_FLOAT, &SHAPE(draft.layer->rows), err))
        return false;
    const Tensor weight = vptq_tensor(arena_printf(&model->arena, err, "%s.weight", name), draft.layer);
    return model_add(model, &weight, err);
}

static bool add_layers(Loader *loader, Arena *scratch, Error *err)
{
    if (!store_sort(loader->store, &loader->sorted, scratch, err))
        return false;
    list_each (const Array, array, &loader->sorted) {
        if (!text_ends_with(array->name, parts[VPTQ_CENTROIDS].suffix))
            continue;
        const char *name = text_without_suffix(scratch, array->name, parts[VPTQ_CENTROIDS].suffix, err);
        if (!name)
            return false;
        if (!add_layer(loader, name, err))
            return fail_in_file(err, "%s: layer %s", loader->config_path, name);
    }
    return true;
}

/* A layer that is named in full must exist, quantized or not. */
static bool check_named_layers(const Loader *loader, Error *err)
{
    const char *name;
    const char *suffix = parts[VPTQ_CENTROIDS].suffix;
    const json_t *entry;
    json_object_foreach (loader->entries.by_name, name, entry) {
        if (json_member(entry, "vector_lens") && !store_find(loader->store, name, suffix) &&
            !store_find(loader->store, name, ".weight"))
            return fail_file(err, ERROR_DAMAGED,
                             "%s: layer %s: it has an entry, but neither tensor %s%s nor %s.weight exists",
                             loader->config_path, name, name, suffix, name);
    }
    return true;
}

/* With shared entries, only its other parts show that a layer has lost its codebook. */
static bool check_not_orphan(const Loader *loader, const Array *array, Arena *scratch, Error *err)
{
    for (VptqPart part = 0; part < VPTQ_PARTS; part++) {
        if (!text_ends_with(array->name, parts[part].suffix))
            continue;
        const char *name = text_without_suffix(scratch, array->name, parts[part].suffix, err);
        if (!name)
            return false;
        if (!vptq_entry(&loader->entries, name))
            return true;
        return array_fail(array, err, "it is part of a VPTQ layer, but tensor %s%s is missing", name,
                          parts[VPTQ_CENTROIDS].suffix);
    }
    return true;
}

static bool take_layers(const Quantized *quantized)
{
    Model *model = quantized->model;
    Error *err = quantized->err;
    AUTO_ARENA Arena scratch = {0};
    Loader loader = {
        .model = model,
        .store = quantized->store,
        .config_path = folder_path_of(model->folder, "config.json", &scratch, err),
    };
    if (!loader.config_path)
        return false;
    json_t *settings = vptq_settings(model->config);
    if (!vptq_entries(settings, &loader.entries, err))
        return fail_in_file(err, "%s", loader.config_path);
    if (loader.entries.by_name != settings &&
        !settings_review(model, settings, "config_for_layers shared_layer_config enable_proxy_error", err))
        return false;
    if (!check_named_layers(&loader, err))
        return false;
    if (!add_layers(&loader, &scratch, err))
        return false;
    list_each (const Array, array, &loader.store->arrays) {
        if (!array->is_taken && !check_not_orphan(&loader, array, &scratch, err))
            return false;
    }
    return true;
}

const Scheme vptq_scheme = {
    .name = "vptq",
    .title = "VPTQ",
    .signs = {{"indices", TYPES_ANY, "centroids.weight"}},
    .take = take_layers,
    .is_declared = is_declared,
};
