#include "checkpoint/gguf/formula_integers.h"

#include <stdio.h>
#include <string.h>

#include "checkpoint/gguf/formula_value.h"
#include "checkpoint/gguf/stored.h"
#include "tensor/plain.h"

enum { PIECE_ITEMS = 1024 };

/* A view that gives the integers of `stored` as int64. */
typedef struct {
    Source source;
    Array stored, wide;
} Widened;

static bool read_widened(const Source *source, uint64_t offset, void *out, size_t bytes, Error *err)
{
    const Array *stored = &((const Widened *)source)->stored;
    const size_t width = element_traits[stored->type].bytes;
    for (size_t done = 0; done < bytes;) {
        const uint64_t first = (offset + done) / sizeof(int64_t);
        const size_t skipped = (offset + done) % sizeof(int64_t);
        const size_t length = min_u64(bytes - done, PIECE_ITEMS * sizeof(int64_t) - skipped);
        const size_t count = div_ceil(skipped + length, sizeof(int64_t));
        uint8_t narrow[PIECE_ITEMS * sizeof(int64_t)];
        if (!span_read(stored->span, first * width, narrow, count * width, err))
            return false;
        int64_t wide[PIECE_ITEMS];
        for (size_t i = 0; i < count; i++)
            wide[i] = element_as_integer(stored->type, narrow + i * width);
        memcpy((uint8_t *)out + done, (const uint8_t *)wide + skipped, length);
        done += length;
    }
    return true;
}

/* `origin` is the model's tensor that has the array, or NULL for one in the metadata. */
static bool give_widened(const Call *call, const Array *stored, const Tensor *origin, Value *out)
{
    Arena *arena = call->translation->checkpoint->arena;
    Error *err = call->translation->err;
    Widened *widened = arena_copy(arena, &(Widened){.stored = *stored}, sizeof *widened, err);
    if (!widened)
        return false;
    const uint64_t bytes = size_mul(shape_elements(&stored->shape), sizeof(int64_t));
    source_make_view(&widened->source, stored->span.source, stored->span.offset, bytes, 0, read_widened);
    widened->wide = (Array){
        .name = stored->name,
        .type = TYPE_I64,
        .shape = stored->shape,
        .span = {.source = &widened->source, .bytes = bytes},
    };
    Tensor tensor = tensor_from_array(&widened->wide);
    tensor.stored_bytes = stored->span.bytes;
    tensor.source = stored->span.source;
    tensor.origins = origin ? origin->origins : (List){0};
    if (!list_push(&tensor.parts, arena, &widened->stored, err))
        return false;
    *out = (Value){.kind = VALUE_TENSOR, .tensor = tensor_keep(&tensor, arena, err)};
    return out->tensor;
}

/* integers(whole name, rows, columns) takes a stored matrix of integers. */
static bool take_matrix(const Call *call, Value *out)
{
    Translation *translation = call->translation;
    int64_t rows;
    int64_t columns;
    if (!call_integer(call, 0, LIMIT_ELEMENTS, &rows) || !call_integer(call, 1, LIMIT_ELEMENTS, &columns))
        return false;
    const Tensor *tensor = gguf_find_tensor(translation, call->formula->name);
    if (!tensor)
        return fail(translation->err, "tensor %s%s is missing", translation->position.stored_prefix,
                    call->formula->name);
    const Shape shape = SHAPE(rows, columns);
    if (!tensor_is_integer(tensor) || !shape_equal(&tensor->shape, &shape))
        return fail(translation->err, "tensor %s is %s of shape %s; expected integers of shape %s", tensor->name,
                    tensor->encoding, shape_text(&tensor->shape).text, shape_text(&shape).text);
    if (!names_put(&translation->taken, translation->scratch, tensor->name, tensor, translation->err))
        return false;
    return give_widened(call, tensor_array(tensor), tensor, out);
}

static bool is_integer_list(const json_t *setting, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        if (!json_is_integer(json_array_get(setting, i)))
            return false;
    }
    return length && json_array_size(setting) == length;
}

/* listed_integers(key, length) takes a list from the metadata. Its items need not fit a double. */
static bool take_list(const Call *call, Value *out)
{
    static const ElementType item_types[GGUF_TYPE_COUNT] = {
        [GGUF_U8] = TYPE_U8,   [GGUF_I8] = TYPE_I8,   [GGUF_U16] = TYPE_U16, [GGUF_I16] = TYPE_I16,
        [GGUF_U32] = TYPE_U32, [GGUF_I32] = TYPE_I32, [GGUF_U64] = TYPE_U64, [GGUF_I64] = TYPE_I64,
    };
    Translation *translation = call->translation;
    const char *key = call->formula->name;
    int64_t length;
    if (!call_integer(call, 0, MAX_LAYERS, &length))
        return false;
    char text[2 * WORD_BYTES];
    snprintf(text, sizeof text, "%s.%s", translation->stored_name, key);
    const GgufMetadata *metadata = translation->file->dialect_context;
    const GgufValue *value = names_get(&metadata->values, text);
    const json_t *setting = gguf_take_setting(translation, key);
    if (!value || !is_integer_list(setting, (size_t)length)) {
        snprintf(text, sizeof text, "a list of %" PRId64 " integers", length);
        return json_unexpected(translation->settings, key, text, translation->err);
    }
    const Array stored = {
        .name = value->key,
        .type = item_types[value->item_type],
        .shape = SHAPE(value->count),
        .span = gguf_items_of(value),
    };
    return give_widened(call, &stored, NULL, out);
}

const Function formula_integer_functions[] = {
    {"integers", take_matrix, ARGUMENTS(3, 3), .takes_key = true},
    {"listed_integers", take_list, ARGUMENTS(2, 2), .takes_key = true},
    {0},
};
