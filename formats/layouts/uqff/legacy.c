/* UQFF 0.x. Each layer is one blob of unaligned fields:
 *
 *     u32 version | u8 format | the fields of that format | a TENSOR for the bias, if has_bias
 *     DIMS     u32 rank | u32 dim[rank]
 *     TENSOR   u32 bytes | u32 dtype | DIMS | data */
#include "base/text.h"
#include "formats/layouts/uqff/uqff.h"
#include "io/cursor.h"

enum { NEWEST_MINOR = 2, F8Q8_BLOCK_BYTES = 33 };

static const ElementType dtypes[] = {
    TYPE_U8, TYPE_U32, TYPE_I32, TYPE_I64, TYPE_F16, TYPE_BF16, TYPE_F32, TYPE_F64, TYPE_I16, TYPE_E4M3,
};

/* Fails the cursor, unless it has failed already. */
#define reject(cursor, ...)                                                                                            \
    do {                                                                                                               \
        if (!(cursor)->failed) {                                                                                       \
            error_set((cursor)->err, ERROR_DAMAGED, __VA_ARGS__);                                                      \
            (cursor)->failed = true;                                                                                   \
        }                                                                                                              \
    } while (0)

static Shape read_dims(Cursor *cursor)
{
    const uint32_t rank = cursor_u32(cursor);
    if (rank > LIMIT_RANK) {
        reject(cursor, "a shape has rank %u, past the limit of %d", rank, LIMIT_RANK);
        return SHAPE_SCALAR;
    }
    Shape shape = {.rank = rank};
    for (unsigned i = 0; i < rank; i++)
        shape.dims[i] = cursor_u32(cursor);
    return shape;
}

/* Steps over the data that comes next. */
static Array skip_data(Cursor *cursor, ElementType type, Shape shape)
{
    const uint64_t bytes = size_mul(shape_elements(&shape), element_traits[type].bytes);
    const Span span = {.source = cursor->span.source, .offset = cursor->span.offset + cursor->position, .bytes = bytes};
    cursor_skip(cursor, bytes);
    return (Array){.type = type, .shape = shape, .span = span};
}

static Array read_tensor(Cursor *cursor)
{
    const uint32_t bytes = cursor_u32(cursor);
    const uint32_t dtype = cursor_u32(cursor);
    if (dtype >= COUNT_OF(dtypes)) {
        reject(cursor, "a part has dtype code %u; expected 0 to %zu", dtype, COUNT_OF(dtypes) - 1);
        return (Array){0};
    }
    const Shape shape = read_dims(cursor);
    const ElementTraits *traits = &element_traits[dtypes[dtype]];
    if (bytes != size_mul(shape_elements(&shape), traits->bytes))
        reject(cursor, "a part has %u bytes; expected %s of shape %s", bytes, traits->name, shape_text(&shape).text);
    return skip_data(cursor, dtypes[dtype], shape);
}

static void read_hqq(Cursor *cursor, Layer *layer)
{
    layer->weight = read_tensor(cursor);
    layer->scales = read_tensor(cursor);
    layer->shifts = read_tensor(cursor);
    layer->shape = read_dims(cursor);
    layer->bits = cursor_u8(cursor);
    layer->group_size = cursor_u32(cursor);
    layer->axis = cursor_u8(cursor);
    cursor_skip(cursor, sizeof(uint32_t) + 1); /* optimization_steps, round_zeros */
    layer->channel_wise = cursor_u8(cursor);
}

static void read_fields(Cursor *cursor, Layer *layer)
{
    const uint32_t ggml_bytes = layer->kind == KIND_GGML ? cursor_u32(cursor) : 0;
    const bool has_bias = cursor_u8(cursor);
    switch (layer->kind) {
    case KIND_GGML:
        layer->type = cursor_u32(cursor);
        layer->shape = read_dims(cursor);
        layer->weight = skip_data(cursor, TYPE_U8, SHAPE(ggml_bytes));
        break;
    case KIND_HQQ:
        read_hqq(cursor, layer);
        break;
    case KIND_FP8:
        layer->weight = read_tensor(cursor);
        layer->scales = skip_data(cursor, TYPE_F32, SHAPE_SCALAR);
        cursor_skip(cursor, 2 * sizeof(float)); /* dequant_x_scale, quant_scale */
        layer->type = cursor_u32(cursor);
        break;
    case KIND_AFQ:
        layer->weight = read_tensor(cursor);
        layer->scales = read_tensor(cursor);
        layer->shifts = read_tensor(cursor);
        layer->bits = cursor_u8(cursor);
        layer->group_size = cursor_u8(cursor);
        break;
    case KIND_F8Q8:
        layer->blocks = cursor_u32(cursor);
        layer->shape = read_dims(cursor);
        layer->weight = skip_data(cursor, TYPE_U8, SHAPE((uint64_t)layer->blocks * F8Q8_BLOCK_BYTES));
        break;
    case KIND_MXFP4:
        layer->weight = read_tensor(cursor);
        layer->scales = read_tensor(cursor);
        break;
    default:
        layer->weight = read_tensor(cursor);
    }
    if (has_bias)
        layer->bias = read_tensor(cursor);
}

static bool parse_blob(Span span, Layer *layer, Error *err)
{
    AUTO_CURSOR Cursor cursor = {.span = span, .err = err};
    const uint32_t version = cursor_u32(&cursor);
    const uint32_t format = cursor_u8(&cursor);
    const uint32_t major = version >> 16;
    const uint32_t minor = version >> 8 & 255;
    if (major || minor > NEWEST_MINOR)
        return fail_as(err, ERROR_UNSUPPORTED, "its UQFF version is %u.%u; expected 0.%d at most", major, minor,
                       NEWEST_MINOR);
    if (!layer_set_kind(layer, format, err))
        return false;
    read_fields(&cursor, layer);
    if (cursor.position != span.bytes)
        reject(&cursor, "it has %" PRIu64 " bytes, but its fields end at %" PRIu64, span.bytes, cursor.position);
    return !cursor.failed;
}

static bool read_layer(const Array *blob, Layer *layer, Arena *arena, Error *err)
{
    if (!array_expect(blob, TYPE_BIT(TYPE_U8), &SHAPE(blob->span.bytes), err))
        return false;
    if (!parse_blob(blob->span, layer, err))
        return array_blame(blob, err);
    layer->name = blob->name;
    layer->weight.name = blob->name;
    layer->scales.name = arena_printf(arena, err, "%s (scales)", blob->name);
    if (!layer->scales.name)
        return false;
    layer->shifts.name = arena_printf(arena, err, "%s (offsets)", blob->name);
    if (!layer->shifts.name)
        return false;
    layer->bias.name = arena_printf(arena, err, "%s (bias)", blob->name);
    return layer->bias.name && layer_check(layer, err);
}

/* A wrong name would go unnoticed, so without a certain one each layer keeps its number. */
static bool name_by_number(Model *model, Layer *layers, size_t count, const char *reason, Error *err)
{
    for (size_t i = 0; i < count; i++) {
        layers[i].name = arena_printf(&model->arena, err, "uqff.%s", layers[i].weight.name);
        if (!layers[i].name)
            return false;
    }
    model->has_foreign_names = true;
    return model_warn(model, err, "unnamed_layers", "UQFF 0.x stores no names, and %s; layer N is uqff.N.weight",
                      reason) &&
           model_withhold_checkpoint(model, err, "the layers of this UQFF 0.x model have no names: %s", reason);
}

static int compare_numbers(const void *a, const void *b)
{
    return text_compare_natural(((const Array *)a)->name, ((const Array *)b)->name);
}

bool legacy_add_layers(Model *model, Shards *shards, const Store *residual, Error *err)
{
    List *blobs = &shards->store.arrays;
    Layer *layers = arena_array(&model->arena, blobs->count, sizeof *layers, err);
    if (!layers)
        return false;
    list_sort(blobs, compare_numbers);
    for (size_t i = 0; i < blobs->count; i++) {
        if (!read_layer(blobs->items[i], &layers[i], &model->arena, err))
            return false;
    }
    Error reason;
    if (!legacy_name_layers(model, layers, blobs->count, residual, &reason)) {
        if (!error_is_lasting(&reason, err) || !name_by_number(model, layers, blobs->count, reason.text, err))
            return false;
    }
    for (size_t i = 0; i < blobs->count; i++) {
        if (!layer_add(model, &layers[i], err))
            return false;
    }
    return true;
}
