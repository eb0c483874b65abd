#include "formats/schemes/vptq/config.h"

#include <string.h>

enum { MAX_ENTRIES = 65536, UNSTATED = -1 };
enum { OUTLIER, MAIN }; /* the elements of a pair */

const char vptq_entry_keys[] = "in_features out_features vector_lens num_centroids num_res_centroids group_num "
                               "group_size outlier_size enable_norm "
                               "norm_dim enable_perm is_indice_packed vector_quant_dim bias indices_as_float "
                               "enable_proxy_error device dtype debug";

static const IndexField unpacked_field = {.code_bits = 16, .bits = 16};

/* The two early layouts have no tag. */
static bool is_vptq(json_t *settings)
{
    const json_t *method = json_member(settings, "quant_method");
    const json_t *member;
    if (method)
        return json_string_is(method, "vptq");
    const char *key;
    json_object_foreach (settings, key, member) {
        if (json_member(member, "vector_lens"))
            return true;
    }
    return false;
}

json_t *vptq_settings(const json_t *config)
{
    json_t *const places[] = {
        json_member(config, "quantization_config"),
        json_member(config, "quant_config"),
        json_member(json_member(config, "text_config"), "quantization_config"),
    };
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        if (is_vptq(places[i]))
            return places[i];
    }
    return NULL;
}

static bool get_optional_object(const json_t *object, const char *key, json_t **out, Error *err)
{
    *out = json_member(object, key);
    return !*out || json_get_object(object, key, err);
}

bool vptq_entries(json_t *settings, VptqEntries *entries, Error *err)
{
    if (!get_optional_object(settings, "config_for_layers", &entries->by_name, err))
        return false;
    if (!get_optional_object(settings, "shared_layer_config", &entries->by_last_component, err))
        return false;
    if (!entries->by_name && !entries->by_last_component)
        entries->by_name = settings;
    return true;
}

const json_t *vptq_entry(const VptqEntries *entries, const char *layer)
{
    const json_t *own = json_member(entries->by_name, layer);
    if (own)
        return own;
    const char *dot = strrchr(layer, '.');
    return json_member(entries->by_last_component, dot ? dot + 1 : layer);
}

static bool read_flags(const json_t *entry, const Array *indices, VptqLayer *layer, VptqFlags *flags, Error *err)
{
    const json_t *direction = json_member(entry, "vector_quant_dim");
    if (direction && !json_string_is(direction, "out"))
        return json_unsupported(entry, "vector_quant_dim", "\"out\"", err);
    int64_t norm_axis;
    if (!json_get_int_or(entry, "norm_dim", 0, 1, 0, &norm_axis, err))
        return false;
    layer->has_row_norm = norm_axis;
    if (!json_get_bool_or(entry, "is_indice_packed", indices && indices->type == TYPE_I32, &flags->is_packed, err))
        return false;
    if (!json_get_bool_or(entry, "enable_perm", false, &flags->has_permutation, err))
        return false;
    if (!json_get_bool_or(entry, "enable_norm", false, &flags->has_norm, err))
        return false;
    return json_get_bool_or(entry, "bias", false, &flags->has_bias, err);
}

typedef struct {
    int64_t lengths[2], entries[2], residual_entries[2];
    int64_t groups, group_columns, outliers;
} Sizes;

static bool read_sizes(const json_t *entry, Sizes *sizes, Error *err)
{
    if (!json_get_ints(entry, "vector_lens", INT32_MIN, INT32_MAX, 2, sizes->lengths, err))
        return false;
    if (!json_get_ints(entry, "num_centroids", INT32_MIN, MAX_ENTRIES, 2, sizes->entries, err))
        return false;
    if (!json_get_ints(entry, "num_res_centroids", INT32_MIN, MAX_ENTRIES, 2, sizes->residual_entries, err))
        return false;
    if (!json_get_int(entry, "group_num", 1, INT32_MAX, &sizes->groups, err))
        return false;
    if (!json_get_int(entry, "group_size", 1, INT32_MAX, &sizes->group_columns, err))
        return false;
    return json_get_int(entry, "outlier_size", 0, INT32_MAX, &sizes->outliers, err);
}

static bool check_sizes(const json_t *entry, const Sizes *sizes, Error *err)
{
    if (sizes->lengths[MAIN] < 1)
        return json_unexpected(entry, "vector_lens", "a second length of 1 or more", err);
    if (sizes->entries[MAIN] < 1)
        return json_unexpected(entry, "num_centroids", "a second size of 1 or more", err);
    if (!sizes->outliers)
        return true;
    if (sizes->lengths[OUTLIER] < 2)
        return json_unexpected(entry, "vector_lens", "a first length of 2 or more, since there are outliers", err);
    if (sizes->entries[OUTLIER] < 1)
        return json_unexpected(entry, "num_centroids", "a first size of 1 or more, since there are outliers", err);
    if (sizes->residual_entries[OUTLIER] != -1)
        return json_unexpected(entry, "num_res_centroids", "a first size of -1: outliers have no residual", err);
    return true;
}

static void describe_planes(const Sizes *sizes, VptqPlane *planes)
{
    planes[VPTQ_MAIN] = (VptqPlane){
        .entries = (uint64_t)sizes->entries[MAIN],
        .length = (uint64_t)sizes->lengths[MAIN],
        .groups = (uint64_t)sizes->groups,
        .group_columns = (uint64_t)sizes->group_columns,
        .centroids = VPTQ_CENTROIDS,
        .indices = VPTQ_INDICES,
        .field = unpacked_field,
    };
    if (sizes->residual_entries[MAIN] > 0) {
        planes[VPTQ_RESIDUAL] = planes[VPTQ_MAIN];
        planes[VPTQ_RESIDUAL].entries = (uint64_t)sizes->residual_entries[MAIN];
        planes[VPTQ_RESIDUAL].centroids = VPTQ_RESIDUAL_CENTROIDS;
        planes[VPTQ_RESIDUAL].indices = VPTQ_RESIDUAL_INDICES;
    }
    if (sizes->outliers) {
        planes[VPTQ_OUTLIERS] = (VptqPlane){
            .entries = (uint64_t)sizes->entries[OUTLIER],
            .length = (uint64_t)sizes->lengths[OUTLIER],
            .groups = 1,
            .group_columns = (uint64_t)sizes->outliers,
            .centroids = VPTQ_OUTLIER_CENTROIDS,
            .indices = VPTQ_OUTLIER_INDICES,
            .field = unpacked_field,
        };
    }
}

/* Unless the size is a power of two, upstream's writer rounds the width down and its reader rounds it up. */
static bool packed_width(const json_t *entry, const char *key, uint64_t entries, unsigned *bits, Error *err)
{
    *bits = entries ? (unsigned)__builtin_ctzll(entries) : 0;
    if (!entries || (entries > 1 && is_power_of_two(entries)))
        return true;
    return json_unexpected(entry, key, "a second size that is a power of two from 2 up, since indices are packed", err);
}

/* One code has the main index in its low bits, and the residual index above. */
static bool pack_planes(const json_t *entry, VptqPlane *planes, Error *err)
{
    unsigned low;
    unsigned high;
    if (!packed_width(entry, "num_centroids", planes[VPTQ_MAIN].entries, &low, err))
        return false;
    if (!packed_width(entry, "num_res_centroids", planes[VPTQ_RESIDUAL].entries, &high, err))
        return false;
    planes[VPTQ_MAIN].field = (IndexField){.code_bits = low + high, .bits = low};
    planes[VPTQ_RESIDUAL].field = (IndexField){.code_bits = low + high, .shift = low, .bits = high};
    planes[VPTQ_RESIDUAL].indices = VPTQ_INDICES;
    return true;
}

/* transformers takes the shape from the architecture, so an entry may leave it out. */
static bool read_shape(const json_t *entry, const Sizes *sizes, const Array *bias, VptqLayer *layer, Error *err)
{
    int64_t rows;
    int64_t columns;
    if (!json_get_int_or(entry, "out_features", UNSTATED, LIMIT_ELEMENTS, UNSTATED, &rows, err))
        return false;
    if (!json_get_int_or(entry, "in_features", UNSTATED, LIMIT_ELEMENTS, UNSTATED, &columns, err))
        return false;
    layer->columns = (uint64_t)(sizes->outliers + sizes->groups * sizes->group_columns);
    if (columns != UNSTATED && (uint64_t)columns != layer->columns)
        return fail(err,
                    "\"in_features\" is %" PRId64 "; expected outlier_size + group_num * group_size, which is %" PRIu64,
                    columns, layer->columns);
    if (rows != UNSTATED)
        layer->rows = (uint64_t)rows;
    else
        layer->rows = bias ? shape_elements(&bias->shape) : 0;
    return layer->rows || json_unexpected(entry, "out_features", "the number of rows, or a bias that shows it", err);
}

bool vptq_read_entry(const json_t *entry, const Array *indices, const Array *bias, VptqLayer *layer, VptqFlags *flags,
                     Error *err)
{
    Sizes sizes;
    if (!read_sizes(entry, &sizes, err))
        return false;
    if (!check_sizes(entry, &sizes, err))
        return false;
    if (!read_flags(entry, indices, layer, flags, err))
        return false;
    if (!read_shape(entry, &sizes, bias, layer, err))
        return false;
    describe_planes(&sizes, layer->planes);
    return !flags->is_packed || pack_planes(entry, layer->planes, err);
}
