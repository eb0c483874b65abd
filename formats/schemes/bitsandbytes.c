/* bitsandbytes, whose tensors describe themselves.
 *
 * NF4 and FP4: X holds the codes of the flattened tensor, high nibble first, under any dtype. The JSON text in
 * X.quant_state.bitsandbytes__nf4 (or __fp4) gives its shape and block size.
 *   W[i] = quant_map[code i] * absmax[i / blocksize]
 * With double quantization absmax holds codes too, and block k has the scale
 *   nested_quant_map[absmax[k]] * nested_absmax[k / nested_blocksize] + nested_offset
 *
 * LLM.int8: W[r, c] = weight[r, c] * SCB[r] * (1 / 127)
 *
 * The library cannot save a quantized embedding, so a module that is named like one is a linear layer. */
#include <string.h>

#include "base/scope.h"
#include "base/text.h"
#include "formats/codecs/grouped.h"
#include "formats/schemes/common/quantized.h"

#define STATE_SUFFIX ".quant_state.bitsandbytes__"
enum { MAX_STATE_BYTES = 1 << 16, CODES = 16, NESTED_CODES = 256 };

static const char state_keys[] = "quant_type blocksize dtype shape nested_blocksize nested_dtype nested_offset";

typedef struct {
    Span quant_map, nested_quant_map;
    Array nested_absmax;
    uint64_t blocks;
    uint64_t nested_blocksize; /* 0 without double quantization */
    float nested_offset;
} Maps;

typedef struct {
    float codes[CODES], nested_codes[NESTED_CODES];
} MapValues;

static bool fill_maps(Decode *decode, uint64_t index, void *table)
{
    (void)index;
    const Grouped *grouped = decode->tensor->layout;
    const Maps *maps = grouped->context;
    MapValues *values = table;
    if (!span_read(maps->quant_map, 0, values->codes, sizeof values->codes, decode->err))
        return false;
    if (!maps->nested_blocksize)
        return true;
    return span_read(maps->nested_quant_map, 0, values->nested_codes, sizeof values->nested_codes, decode->err);
}

static const float *load_nested(const Grouped *grouped, Decode *decode, const MapValues *values, uint64_t first,
                                uint64_t count)
{
    const Maps *maps = grouped->context;
    const uint64_t size = maps->nested_blocksize;
    const uint64_t first_outer = first / size;
    const float *outer =
        decode_read_floats(decode, &maps->nested_absmax, first_outer, (first + count - 1) / size + 1 - first_outer);
    if (!outer)
        return NULL;
    const uint8_t *codes = decode_read(decode, grouped->scales.span, first, count);
    if (!codes)
        return NULL;
    float *scales = decode_scratch(decode, count * sizeof *scales);
    if (!scales)
        return NULL;
    for (uint64_t i = 0, end = size - first % size; i < count; end += size, outer++) {
        for (; i < min_u64(end, count); i++)
            scales[i] = values->nested_codes[codes[i]] * *outer + maps->nested_offset;
    }
    return scales;
}

static bool load_scales(const Grouped *grouped, Decode *decode, uint64_t first, uint64_t count, BlockScales *out)
{
    const Maps *maps = grouped->context;
    const MapValues *values = decode_table(decode, GROUPED_TABLE_OF_LOAD, sizeof *values, fill_maps);
    if (!values)
        return false;
    out->table = values->codes;
    out->scales = maps->nested_blocksize ? load_nested(grouped, decode, values, first, count)
                                         : decode_read_floats(decode, &grouped->scales, first, count);
    return out->scales;
}

static json_t *read_state(const Array *state, Error *err)
{
    if (!quantized_expect_rank(state, TYPE_BIT(TYPE_U8), 1, err))
        return NULL;
    if (state->span.bytes > MAX_STATE_BYTES) {
        (void)array_fail_as(state, err, ERROR_LIMIT, "it has %" PRIu64 " bytes, past the limit of %d",
                            state->span.bytes, MAX_STATE_BYTES);
        return NULL;
    }
    AUTO_FREE char *text = malloc(state->span.bytes);
    if (!text)
        return as_null(fail_memory(err));
    if (!span_read(state->span, 0, text, state->span.bytes, err))
        return NULL;
    json_t *json = json_parse(text, state->span.bytes, JSON_UNIQUE_KEYS, err);
    if (!json)
        array_blame(state, err);
    return json;
}

static bool parse_state(const json_t *state, Tensor *tensor, Grouped *layout, Maps *maps, Error *err)
{
    int64_t blocksize;
    int64_t nested_blocksize;
    if (!json_string_is(json_member(state, "quant_type"), tensor->encoding))
        return json_unexpected(state, "quant_type", tensor->encoding, err);
    if (!shape_from_json(state, "shape", &tensor->shape, err))
        return false;
    if (!json_get_int(state, "blocksize", 1, LIMIT_ELEMENTS, &blocksize, err))
        return false;
    if (!json_get_int_or(state, "nested_blocksize", 1, LIMIT_ELEMENTS, 0, &nested_blocksize, err))
        return false;
    layout->columns = shape_elements(&tensor->shape);
    layout->block_columns = (uint64_t)blocksize;
    if (!layout->columns || layout->columns > LIMIT_ELEMENTS)
        return json_unexpected(state, "shape", "at least one element, and no more than the limit", err);
    const json_t *offset = json_member(state, "nested_offset");
    maps->blocks = div_ceil(layout->columns, layout->block_columns);
    maps->nested_blocksize = (uint64_t)nested_blocksize;
    maps->nested_offset = (float)json_number_value(offset);
    if (nested_blocksize && !json_is_number(offset))
        return json_unexpected(state, "nested_offset", "a number", err);
    return true;
}

static bool take_nested(const Quantized *quantized, const char *name, Maps *maps)
{
    const TypeSet f32 = TYPE_BIT(TYPE_F32);
    const Shape outer_shape = SHAPE(div_ceil(maps->blocks, maps->nested_blocksize));
    const Array *outer = store_take(quantized->store, name, ".nested_absmax", f32, &outer_shape, quantized->err);
    if (!outer)
        return false;
    const Array *map =
        store_take(quantized->store, name, ".nested_quant_map", f32, &SHAPE(NESTED_CODES), quantized->err);
    if (!map)
        return false;
    maps->nested_absmax = *outer;
    maps->nested_quant_map = map->span;
    return true;
}

static bool take_parts(const Quantized *quantized, const char *name, Grouped *layout, Maps *maps)
{
    Store *store = quantized->store;
    Error *err = quantized->err;
    const uint64_t bytes = div_ceil(layout->columns, 2);
    const TypeSet known_types = TYPE_BIT(TYPE_UNKNOWN) - 1;
    const Array *codes = store_take(store, name, "", known_types, NULL, err);
    if (!codes)
        return false;
    if (codes->span.bytes != round_up(bytes, element_traits[codes->type].bytes))
        return array_fail(codes, err, "it has %" PRIu64 " bytes; expected %" PRIu64 " for the shape in its quant state",
                          codes->span.bytes, bytes);
    const TypeSet absmax_type = TYPE_BIT(maps->nested_blocksize ? TYPE_U8 : TYPE_F32);
    const Array *absmax = store_take(store, name, ".absmax", absmax_type, &SHAPE(maps->blocks), err);
    if (!absmax)
        return false;
    const Array *map = store_take(store, name, ".quant_map", TYPE_BIT(TYPE_F32), &SHAPE(CODES), err);
    if (!map)
        return false;
    layout->codes = codes->span;
    layout->scales = *absmax;
    maps->quant_map = map->span;
    return !maps->nested_blocksize || take_nested(quantized, name, maps);
}

static bool add_4bit(const Quantized *quantized, const char *name, const Array *state, void *encoding)
{
    Model *model = quantized->model;
    Error *err = quantized->err;
    Maps *maps = arena_new(&model->arena, Maps, err);
    if (!maps)
        return false;
    AUTO_JSON json_t *json = read_state(state, err);
    if (!json)
        return false;
    Tensor tensor = {.name = name, .encoding = encoding};
    Grouped layout = {
        .rows = 1,
        .bits = 4,
        .packing = PACK_HIGH_FIRST,
        .kind = CODE_TABLE,
        .load = load_scales,
        .load_bytes = sizeof(MapValues),
        .context = maps,
    };
    if (!parse_state(json, &tensor, &layout, maps, err))
        return array_blame(state, err);
    if (!settings_review(model, json, state_keys, err))
        return false;
    if (!take_parts(quantized, name, &layout, maps))
        return false;
    tensor.stored_bytes =
        state->span.bytes + maps->quant_map.bytes + maps->nested_quant_map.bytes + maps->nested_absmax.span.bytes;
    const char *module =
        text_ends_with(name, ".weight") ? text_without_suffix(&model->arena, name, ".weight", err) : name;
    if (!module || !grouped_add(model, &tensor, &layout, err))
        return false;
    return quantized_settle_conv1d(quantized, module);
}

static bool add_int8(const Quantized *quantized, const char *module, const Array *scales, void *context)
{
    (void)context;
    Error *err = quantized->err;
    const Array *codes = store_take(quantized->store, module, ".weight", TYPE_BIT(TYPE_I8), NULL, err);
    const Array *order = store_take_optional(quantized->store, module, ".weight_format");
    int64_t tile_order = 0;
    if (!codes || !quantized_expect_rank(codes, TYPE_BIT(TYPE_I8), 2, err))
        return false;
    if (!array_expect(scales, TYPES_FLOAT, &SHAPE(codes->shape.dims[0]), err))
        return false;
    if (order && !array_read_ints(order, 1, &tile_order, err))
        return false;
    if (tile_order)
        return array_fail_as(order, err, ERROR_UNSUPPORTED,
                             "it is %" PRId64 ", a GPU's tile order; expected 0, for rows", tile_order);
    const Grouped layout = {
        .rows = codes->shape.dims[0],
        .columns = codes->shape.dims[1],
        .codes = codes->span,
        .bits = 8,
        .kind = CODE_SIGNED_BYTE,
        .block_columns = codes->shape.dims[1],
        .scales = *scales,
        .final_factor = 1.0F / 127,
    };
    const Tensor tensor = {.name = codes->name, .shape = codes->shape, .encoding = "llm_int8"};
    return grouped_add(quantized->model, &tensor, &layout, err) && quantized_settle_conv1d(quantized, module);
}

static bool is_state(const Array *array)
{
    return strstr(array->name, STATE_SUFFIX) || text_ends_with(array->name, ".SCB");
}

static bool take(const Quantized *quantized)
{
    if (!quantized_each(quantized, STATE_SUFFIX "nf4", add_4bit, "nf4"))
        return false;
    if (!quantized_each(quantized, STATE_SUFFIX "fp4", add_4bit, "fp4"))
        return false;
    return quantized_each(quantized, ".SCB", add_int8, NULL);
}

const Scheme bitsandbytes_scheme = {
    .name = "bitsandbytes",
    .title = "bitsandbytes",
    .signs = {{"bitsandbytes__nf4", TYPES_ANY},
              {"bitsandbytes__fp4", TYPES_ANY},
              {"quant_state", TYPES_ANY},
              {"absmax", TYPES_ANY, "quant_map"},
              {"SCB", TYPES_ANY}},
    .known_settings =
        "load_in_4bit load_in_8bit _load_in_4bit _load_in_8bit bnb_4bit_compute_dtype bnb_4bit_quant_storage "
        "bnb_4bit_quant_type bnb_4bit_use_double_quant llm_int8_enable_fp32_cpu_offload llm_int8_has_fp16_weight "
        "llm_int8_skip_modules llm_int8_threshold",
    .take = take,
    .describes_itself = is_state,
    .code_types = TYPES_INTEGER,
};
