/* UQFF 1.x. Layer K is K.weight, K.weight.format, the other K.weight.PARTs of that format, and perhaps K.bias. */
#include <string.h>

#include "base/text.h"
#include "formats/layouts/uqff/scalars.h"
#include "formats/layouts/uqff/uqff.h"
#include "kernels/numbers.h"

enum { MAJOR, MINOR, PATCH, VERSION_PARTS };
enum { NEWEST_MINOR = 2 };

static const char *const version_names[VERSION_PARTS] = {
    "uqff.version.major",
    "uqff.version.minor",
    "uqff.version.patch",
};

static const Array *find_version(const Shards *shards, const char *name)
{
    list_each (const Array, array, &shards->versions) {
        if (!strcmp(array->name, name))
            return array;
    }
    return NULL;
}

static bool read_version(const Array *array, int64_t version[VERSION_PARTS], Error *err)
{
    unsigned part = 0;
    while (part < VERSION_PARTS && strcmp(array->name, version_names[part]))
        part++;
    if (part == VERSION_PARTS)
        return array_fail(array, err, "it is no part of the version");
    int64_t value;
    if (!array_expect(array, TYPE_BIT(TYPE_U32), &SHAPE_SCALAR, err) || !array_read_ints(array, 1, &value, err))
        return false;
    if (version[part] >= 0 && version[part] != value)
        return array_fail(array, err, "it is %" PRId64 "; expected %" PRId64 ", as in an earlier shard", value,
                          version[part]);
    version[part] = value;
    return true;
}

static bool check_version(const Shards *shards, Error *err)
{
    int64_t version[VERSION_PARTS] = {-1, -1, -1};
    list_each (const Array, array, &shards->versions) {
        if (!read_version(array, version, err))
            return false;
    }
    if (version[MAJOR] == 1 && version[MINOR] <= NEWEST_MINOR)
        return true;
    return fail_file(err, ERROR_UNSUPPORTED, "%s: the UQFF version is %" PRId64 ".%" PRId64 "; expected 1.0 to 1.%d",
                     find_version(shards, version_names[MAJOR])->span.source->path, version[MAJOR], version[MINOR],
                     NEWEST_MINOR);
}

static bool defines_layer(const Array *array)
{
    return text_ends_with(array->name, ".weight.format");
}

/* Takes the parts of one layer. After a failure, which is in `err`, each call gives zeros. */
typedef struct {
    Store *store;
    const NameTable *scalars;
    const Array *format;
    const char *stem; /* K.weight */
    bool failed;
    Error *err;
} Parts;

static Array take(Parts *parts, const char *suffix)
{
    if (parts->failed)
        return (Array){0};
    const Array *array = store_take_optional(parts->store, parts->stem, suffix);
    if (array)
        return *array;
    error_set_file(parts->err, ERROR_DAMAGED, "%s: tensor %s%s is missing; is the download complete?",
                   parts->format->span.source->path, parts->stem, suffix);
    parts->failed = true;
    return (Array){0};
}

static bool expect(Parts *parts, const Array *array, ElementType type, const Shape *shape)
{
    if (!parts->failed)
        parts->failed = !array_expect(array, TYPE_BIT(type), shape, parts->err);
    return !parts->failed;
}

/* An F32 is checked but not read. */
static uint32_t take_scalar(Parts *parts, const char *suffix, ElementType type)
{
    const Array array = take(parts, suffix);
    uint32_t value = 0;
    if (expect(parts, &array, type, &SHAPE_SCALAR) && type != TYPE_F32)
        memcpy(&value, names_get(parts->scalars, array.name), element_traits[type].bytes);
    return value;
}

static Shape take_shape(Parts *parts)
{
    const Array array = take(parts, ".shape");
    if (!expect(parts, &array, TYPE_U32, NULL))
        return SHAPE_SCALAR;
    if (array.shape.rank != 1 || array.shape.dims[0] > LIMIT_RANK) {
        parts->failed = !array_fail(&array, parts->err, "its shape is %s; expected a list of at most %d axes",
                                    shape_text(&array.shape).text, LIMIT_RANK);
        return SHAPE_SCALAR;
    }
    const uint8_t *bytes = names_get(parts->scalars, array.name);
    Shape shape = {.rank = (unsigned)array.shape.dims[0]};
    for (unsigned i = 0; i < shape.rank; i++)
        shape.dims[i] = LOAD(uint32_t, bytes + i * sizeof(uint32_t));
    return shape;
}

static void take_parts_of_kind(Parts *parts, Layer *layer)
{
    switch (layer->kind) {
    case KIND_GGML:
        layer->type = take_scalar(parts, ".dtype", TYPE_U32);
        layer->shape = take_shape(parts);
        break;
    case KIND_HQQ:
        layer->scales = take(parts, ".scales");
        layer->shifts = take(parts, ".zeros");
        layer->shape = take_shape(parts);
        layer->bits = take_scalar(parts, ".bits", TYPE_U8);
        layer->axis = take_scalar(parts, ".axis", TYPE_U8);
        layer->channel_wise = take_scalar(parts, ".channel_wise", TYPE_U8);
        layer->group_size = take_scalar(parts, ".group_size", TYPE_U32);
        take_scalar(parts, ".round_zeros", TYPE_U8);
        take_scalar(parts, ".optimization_steps", TYPE_U32);
        break;
    case KIND_FP8:
        layer->scales = take(parts, ".dequant_w_scale");
        layer->type = take_scalar(parts, ".dtype", TYPE_U32);
        take_scalar(parts, ".dequant_x_scale", TYPE_F32);
        take_scalar(parts, ".quant_scale", TYPE_F32);
        break;
    case KIND_AFQ:
        layer->scales = take(parts, ".scales");
        layer->shifts = take(parts, ".biases");
        layer->bits = take_scalar(parts, ".bits", TYPE_U8);
        layer->group_size = take_scalar(parts, ".group_size", TYPE_U8);
        break;
    case KIND_F8Q8:
        layer->blocks = take_scalar(parts, ".num_blocks", TYPE_U32);
        layer->shape = take_shape(parts);
        break;
    case KIND_MXFP4:
        layer->scales = take(parts, ".scales");
        break;
    default:
        break;
    }
}

static bool add_layer(Model *model, Store *store, const NameTable *scalars, const Array *format, Error *err)
{
    Layer *layer = arena_new(&model->arena, Layer, err);
    const char *stem = text_without_suffix(&model->arena, format->name, ".format", err);
    if (!layer || !stem)
        return false;
    layer->name = text_without_suffix(&model->arena, stem, ".weight", err);
    if (!layer->name)
        return false;
    Parts parts = {.store = store, .scalars = scalars, .format = format, .stem = stem, .err = err};
    const uint32_t kind = take_scalar(&parts, ".format", TYPE_U8);
    if (!layer_set_kind(layer, kind, err))
        return array_blame(format, err);
    layer->weight = take(&parts, "");
    take_parts_of_kind(&parts, layer);
    const Array *bias = store_take_optional(store, layer->name, ".bias");
    if (bias)
        layer->bias = *bias;
    if (parts.failed)
        return false;
    return layer_check(layer, err) && layer_add(model, layer, err);
}

/* Every part needs the weight and the format of its layer. */
static bool check_belongs(const Store *store, const Array *array, Arena *scratch, Error *err)
{
    const char *dot = strrchr(array->name, '.');
    const char *parent = arena_printf(scratch, err, "%.*s", dot ? (int)(dot - array->name) : 0, array->name);
    if (!parent)
        return false;
    const bool is_module_level = dot && (!strcmp(dot, ".weight") || !strcmp(dot, ".bias"));
    const char *weight_suffix = is_module_level ? ".weight" : "";
    const char *format_suffix = is_module_level ? ".weight.format" : ".format";
    if (store_find(store, parent, weight_suffix) && store_find(store, parent, format_suffix))
        return true;
    return array_fail(array, err, "it belongs to no whole layer; is the download complete?");
}

bool named_count_layers(const Shards *shards, size_t *count, Error *err)
{
    for (unsigned part = 0; part < VERSION_PARTS; part++) {
        if (!find_version(shards, version_names[part]))
            return fail(err, "tensor %s is missing; expected it in the first shard", version_names[part]);
    }
    AUTO_ARENA Arena scratch = {0};
    *count = 0;
    list_each (const Array, array, &shards->store.arrays) {
        if (!check_belongs(&shards->store, array, &scratch, err))
            return false;
        if (defines_layer(array))
            *count += 1;
    }
    return *count || fail(err, "it has no layers; is the download complete?");
}

bool named_add_layers(Model *model, Shards *shards, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    NameTable scalars = {0};
    if (!check_version(shards, err) || !scalars_read(&shards->store.arrays, &scalars, &scratch, err))
        return false;
    list_each (const Array, array, &shards->store.arrays) {
        if (defines_layer(array) && !add_layer(model, &shards->store, &scalars, array, err))
            return false;
    }
    list_each (const Array, array, &shards->store.arrays) {
        if (!array->is_taken)
            return array_fail(array, err, "its layer's format has no such part");
    }
    return true;
}
