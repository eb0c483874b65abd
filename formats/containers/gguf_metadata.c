/* A pair is a string key, a u32 type and a value. A string is a u64 length and its bytes. An array is a u32 item
 * type, a u64 count and its items. */
#include "formats/containers/gguf_metadata.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/limits.h"
#include "base/scope.h"
#include "base/text.h"

enum { MAX_KEYS = 65536, MAX_SHOWN_ITEMS = 16, MAX_SHOWN_STRING_BYTES = 65536 };

static const struct {
    const char *name;
    unsigned bytes; /* at least, for strings and arrays */
    bool is_signed;
} types[GGUF_TYPE_COUNT] = {
    [GGUF_U8] = {"u8", 1},         [GGUF_I8] = {"i8", 1, true}, [GGUF_U16] = {"u16", 2},
    [GGUF_I16] = {"i16", 2, true}, [GGUF_U32] = {"u32", 4},     [GGUF_I32] = {"i32", 4, true},
    [GGUF_F32] = {"f32", 4},       [GGUF_BOOL] = {"bool", 1},   [GGUF_STRING] = {"string", 8},
    [GGUF_ARRAY] = {"array", 12},  [GGUF_U64] = {"u64", 8},     [GGUF_I64] = {"i64", 8, true},
    [GGUF_F64] = {"f64", 8},
};

char *gguf_read_text(Cursor *cursor, const char *what, uint64_t limit, Arena *arena)
{
    const uint64_t length = cursor_u64(cursor);
    if (length > limit)
        cursor_mark_failed(cursor, ERROR_LIMIT, "%s has %" PRIu64 " bytes, past the limit of %" PRIu64, what, length,
                           limit);
    return cursor_text(cursor, length, arena);
}

static GgufType read_type(Cursor *cursor, const char *key)
{
    const uint32_t type = cursor_u32(cursor);
    if (type >= GGUF_TYPE_COUNT)
        cursor_mark_failed(cursor, ERROR_DAMAGED, "key %s has value type %" PRIu32 "; expected 0 to %d", key, type,
                           GGUF_TYPE_COUNT - 1);
    return cursor->failed ? GGUF_U8 : (GgufType)type;
}

static bool skip_values(Cursor *cursor, const char *key, GgufType type, uint64_t count, int depth)
{
    const uint64_t least_bytes = size_mul(count, types[type].bytes);
    if (type != GGUF_STRING && type != GGUF_ARRAY)
        return cursor_skip(cursor, least_bytes);
    if (depth > LIMIT_NESTING)
        return cursor_reject(cursor, ERROR_LIMIT, "key %s nests arrays past the limit of %d levels", key,
                             LIMIT_NESTING);
    cursor_require(cursor, least_bytes);
    for (uint64_t i = 0; i < count && !cursor->failed; i++) {
        if (type == GGUF_STRING) {
            cursor_skip(cursor, cursor_u64(cursor));
        } else {
            const GgufType item_type = read_type(cursor, key);
            skip_values(cursor, key, item_type, cursor_u64(cursor), depth + 1);
        }
    }
    return !cursor->failed;
}

double gguf_shortest_decimal(float value)
{
    char text[32];
    for (int digits = FLT_DIG; digits < FLT_DECIMAL_DIG; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        if (strtof(text, NULL) == value)
            return strtod(text, NULL);
    }
    return value;
}

static json_t *show_real(double value)
{
    if (isfinite(value))
        return json_real(value);
    if (isnan(value))
        return json_string("nan");
    return json_string(value < 0 ? "-inf" : "inf");
}

static json_t *show_number(Cursor *cursor, GgufType type)
{
    union {
        uint64_t bits;
        float f32;
        double f64;
    } value = {0};
    cursor_read(cursor, &value, types[type].bytes);
    const unsigned spare_bits = 64 - 8 * types[type].bytes;
    switch (type) {
    case GGUF_BOOL:
        return json_boolean(value.bits);
    case GGUF_F32:
        return show_real(gguf_shortest_decimal(value.f32));
    case GGUF_F64:
        return show_real(value.f64);
    default:
        if (types[type].is_signed)
            return json_integer((int64_t)(value.bits << spare_bits) >> spare_bits);
        return value.bits <= INT64_MAX ? json_integer((int64_t)value.bits) : json_sprintf("%" PRIu64, value.bits);
    }
}

static json_t *show_string(Cursor *cursor)
{
    const uint64_t length = cursor_u64(cursor);
    if (length > MAX_SHOWN_STRING_BYTES)
        return cursor_skip(cursor, length) ? json_pack("{sI}", "string_bytes", (json_int_t)length) : NULL;
    AUTO_ARENA Arena scratch = {0};
    const char *text = cursor_text(cursor, length, &scratch);
    return json_string(text_made_valid(&scratch, text, cursor->err));
}

static json_t *show_item(Cursor *cursor, GgufType type)
{
    return type == GGUF_STRING ? show_string(cursor) : show_number(cursor, type);
}

static json_t *show_items(Cursor *cursor, GgufType type, uint64_t count)
{
    AUTO_JSON json_t *array = json_array();
    for (uint64_t i = 0; i < count; i++) {
        if (json_array_append_new(array, show_item(cursor, type)))
            return NULL;
    }
    return json_incref(array);
}

static json_t *show_array(Cursor *cursor, GgufValue *value)
{
    value->item_type = read_type(cursor, value->key);
    value->count = cursor_u64(cursor);
    if (value->count <= MAX_SHOWN_ITEMS && value->item_type != GGUF_ARRAY)
        return show_items(cursor, value->item_type, value->count);
    if (!skip_values(cursor, value->key, value->item_type, value->count, 1))
        return NULL;
    return json_pack("{ss sI}", "array_of", types[value->item_type].name, "count", (json_int_t)value->count);
}

Span gguf_items_of(const GgufValue *array)
{
    Span items = array->span;
    items.offset += types[GGUF_ARRAY].bytes;
    items.bytes -= types[GGUF_ARRAY].bytes;
    return items;
}

json_t *gguf_read_numbers(const GgufValue *value, Arena *arena, Error *err)
{
    AUTO_CURSOR Cursor cursor = {.span = gguf_items_of(value), .err = err};
    AUTO_JSON json_t *items = show_items(&cursor, value->item_type, value->count);
    return cursor.failed ? NULL : json_keep(arena, json_incref(items), err);
}

static bool read_pair(Cursor *cursor, Arena *arena, GgufMetadata *metadata)
{
    Error *err = cursor->err;
    const char *name = gguf_read_text(cursor, "a key", LIMIT_NAME_BYTES, arena);
    if (!name)
        return false;
    GgufValue *value = arena_new(arena, GgufValue, err);
    if (!value)
        return false;
    value->key = text_made_valid(arena, name, err);
    if (!value->key)
        return false;
    if (!name[0])
        return cursor_reject(cursor, ERROR_DAMAGED, "the key before byte %" PRIu64 " is empty", cursor->position);
    if (json_object_get(metadata->shown, value->key))
        return cursor_reject(cursor, ERROR_DAMAGED, "key %s is a duplicate", value->key);

    value->type = read_type(cursor, value->key);
    const uint64_t start = cursor->position;
    AUTO_JSON json_t *shown = value->type == GGUF_ARRAY ? show_array(cursor, value) : show_item(cursor, value->type);
    value->span =
        (Span){.source = cursor->span.source, .offset = cursor->span.offset + start, .bytes = cursor->position - start};
    if (value->type == GGUF_STRING && !list_push(&metadata->strings, arena, value, err))
        return false;
    if (cursor->failed || !json_charge(arena, shown, err))
        return false;
    if (!json_put(metadata->shown, value->key, json_incref(shown), err))
        return false;
    return names_put(&metadata->values, arena, name, value, err);
}

bool gguf_read_metadata(Cursor *cursor, uint64_t count, Arena *arena, GgufMetadata *metadata)
{
    if (count > MAX_KEYS)
        return cursor_reject(cursor, ERROR_LIMIT, "%" PRIu64 " keys are past the limit of %d", count, MAX_KEYS);
    metadata->shown = json_keep(arena, json_object(), cursor->err);
    if (!metadata->shown)
        return false;
    for (uint64_t i = 0; i < count; i++) {
        if (!read_pair(cursor, arena, metadata))
            return false;
    }
    return true;
}
