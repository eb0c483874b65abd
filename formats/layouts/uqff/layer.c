#include "formats/layouts/uqff/layer.h"

#include "formats/codecs/ggml.h"
#include "formats/codecs/grouped.h"
#include "formats/codecs/packed_rows.h"
#include "tensor/parts.h"

enum { FP8_TYPE_CODE = 9 };

/* UQFF uses ggml's F32, F16, BF16, and Q4_0 to Q8_K. Any other id would be mistral.rs's own, whatever it means to
 * ggml. */
static bool is_written_type(uint32_t type)
{
    return type <= 3 || (type >= 6 && type <= 15) || type == 30;
}

static bool check_ggml(Layer *layer, Error *err)
{
    uint64_t bytes = layer->weight.span.bytes;
    if (is_written_type(layer->type) && !ggml_stored_bytes(layer->type, &layer->shape, &bytes, err))
        return array_blame(&layer->weight, err);
    return array_expect(&layer->weight, TYPE_BIT(TYPE_U8), &SHAPE(bytes), err);
}

static bool add_ggml(Model *model, Tensor tensor, Layer *layer, Error *err)
{
    if (is_written_type(layer->type))
        return ggml_tensor(tensor.name, layer->type, &layer->shape, layer->weight.span, &model->arena, &tensor, err) &&
               model_add(model, &tensor, err);
    tensor.encoding = "unknown";
    tensor.stored_bytes = layer->weight.span.bytes;
    tensor.error = arena_printf(&model->arena, err, "its ggml type id, %u, is none that UQFF uses", layer->type);
    return tensor.error && model_add(model, &tensor, err);
}

static bool check_plain(Layer *layer, Error *err)
{
    layer->shape = layer->weight.shape;
    return array_expect(&layer->weight, TYPES_FLOAT, NULL, err);
}

static bool add_plain(Model *model, Tensor tensor, Layer *layer, Error *err)
{
    return model_add_array(model, &layer->weight, tensor.name, err);
}

static bool check_fp8(Layer *layer, Error *err)
{
    layer->shape = layer->weight.shape;
    if (layer->type != FP8_TYPE_CODE)
        return array_fail_as(&layer->weight, err, ERROR_UNSUPPORTED, "its FP8 dtype code is %u; expected %d",
                             layer->type, FP8_TYPE_CODE);
    return array_expect(&layer->weight, TYPE_BIT(TYPE_E4M3), NULL, err) &&
           array_expect(&layer->scales, TYPE_BIT(TYPE_F32), &SHAPE_SCALAR, err);
}

/* y = E4M3(byte) * scale, with one scale for the tensor. */
static bool add_fp8(Model *model, Tensor tensor, Layer *layer, Error *err)
{
    const uint64_t elements = shape_elements(&layer->shape);
    const Grouped layout = {
        .rows = 1,
        .columns = elements,
        .codes = layer->weight.span,
        .bits = 8,
        .kind = CODE_E4M3,
        .block_columns = elements,
        .scales = layer->scales,
    };
    tensor.encoding = "fp8";
    return grouped_add(model, &tensor, &layout, err);
}

static PackedRows packed_rows_of(const Layer *layer)
{
    if (layer->kind == KIND_MXFP4)
        return (PackedRows){
            .mode = PACKED_MXFP4,
            .bits = 4,
            .group = 32,
            .weight = &layer->weight,
            .scales = &layer->scales,
        };
    return (PackedRows){
        .mode = PACKED_AFFINE,
        .bits = layer->bits,
        .group = layer->group_size,
        .weight = &layer->weight,
        .scales = &layer->scales,
        .biases = &layer->shifts,
    };
}

static bool check_packed(Layer *layer, Error *err)
{
    const PackedRows packed = packed_rows_of(layer);
    if (packed.bits < 2 || packed.bits == 5 || packed.bits == 7 || packed.bits > 8)
        return array_fail(&layer->weight, err, "it has %u bits; expected 2, 3, 4, 6 or 8", packed.bits);
    return array_expect(&layer->weight, TYPE_BIT(layer->kind == KIND_AFQ ? TYPE_U32 : TYPE_U8), NULL, err) &&
           packed_rows_check(&packed, &layer->shape, err);
}

static bool add_packed(Model *model, Tensor tensor, Layer *layer, Error *err)
{
    const PackedRows packed = packed_rows_of(layer);
    return packed_rows_add(model, tensor, &packed, err);
}

static const struct {
    bool (*check)(Layer *layer, Error *err);
    bool (*add)(Model *model, Tensor tensor, Layer *layer, Error *err);
} kinds[LAYER_KINDS] = {
    [KIND_GGML] = {check_ggml, add_ggml},      [KIND_PLAIN] = {check_plain, add_plain},
    [KIND_HQQ] = {hqq_check, hqq_add},         [KIND_FP8] = {check_fp8, add_fp8},
    [KIND_AFQ] = {check_packed, add_packed},   [KIND_F8Q8] = {f8q8_check, f8q8_add},
    [KIND_MXFP4] = {check_packed, add_packed},
};

bool layer_set_kind(Layer *layer, uint32_t format, Error *err)
{
    if (format >= LAYER_KINDS)
        return fail_as(err, ERROR_UNSUPPORTED, "its layer format is %u; expected 0 to %d", format, LAYER_KINDS - 1);
    layer->kind = format;
    return true;
}

bool layer_check(Layer *layer, Error *err)
{
    if (shape_elements(&layer->shape) > LIMIT_ELEMENTS)
        return array_fail_as(&layer->weight, err, ERROR_LIMIT, "its shape %s is past the limit of %" PRIu64 " elements",
                             shape_text(&layer->shape).text, LIMIT_ELEMENTS);
    if (!kinds[layer->kind].check(layer, err))
        return false;
    if (!layer->shape.rank)
        return array_fail(&layer->weight, err, "it is a scalar; expected at least one axis");
    Shape rows = layer->shape;
    rows.rank--;
    return !layer->bias.span.source || array_expect(&layer->bias, TYPES_FLOAT, &rows, err);
}

/* The layers of version 0.x have no names of their own for their parts. */
static bool list_parts(Tensor *tensor, const Layer *layer, Arena *arena, Error *err)
{
    const bool has_blocks = layer->kind == KIND_GGML || layer->kind == KIND_F8Q8;
    Array codes = layer->weight;
    if (has_blocks) {
        codes.type = TYPE_UNKNOWN;
        codes.shape = layer->shape;
    }
    tensor->parts = (List){0};
    if (!parts_add_named(&tensor->parts, &codes, has_blocks ? "blocks" : "weight", arena, err))
        return false;
    return parts_add_named(&tensor->parts, &layer->scales, "scales", arena, err) &&
           parts_add_named(&tensor->parts, &layer->shifts, layer->kind == KIND_HQQ ? "zeros" : "biases", arena, err);
}

bool layer_add(Model *model, Layer *layer, Error *err)
{
    const Tensor tensor = {
        .name = arena_printf(&model->arena, err, "%s.weight", layer->name),
        .shape = layer->shape,
        .source = layer->weight.span.source,
    };
    if (!tensor.name || !kinds[layer->kind].add(model, tensor, layer, err))
        return false;
    Tensor *added = names_get(&model->by_name, tensor.name);
    if (!list_parts(added, layer, &model->arena, err))
        return false;
    if (!layer->bias.span.source)
        return true;
    const char *bias_name = arena_printf(&model->arena, err, "%s.bias", layer->name);
    return model_add_array(model, &layer->bias, bias_name, err);
}
