#include "base/json.h"

#include <stdio.h>
#include <string.h>

#include "base/scope.h"
#include "base/text.h"

static void release(void *value)
{
    json_decref(value);
}

uint64_t json_cost(json_t *value)
{
    uint64_t cost = 1;
    if (json_is_object(value))
        cost = JSON_OBJECT_COST;
    else if (json_is_array(value))
        cost = JSON_ARRAY_COST;
    const char *key;
    size_t index;
    json_t *item;
    json_object_foreach (value, key, item)
        cost += json_cost(item) + strlen(key) / JSON_VALUE_BYTES;
    json_array_foreach (value, index, item)
        cost += json_cost(item);
    /* A long string counts as many values. */
    return cost + json_string_length(value) / JSON_VALUE_BYTES;
}

bool json_charge(Arena *arena, json_t *value, Error *err)
{
    return arena_charge(arena, json_cost(value) * JSON_VALUE_BYTES, err);
}

json_t *json_keep_measured(Arena *arena, json_t *value, uint64_t *cost, Error *err)
{
    AUTO_JSON json_t *owned = value;
    *cost = json_cost(owned);
    if (!arena_charge(arena, *cost * JSON_VALUE_BYTES, err))
        return NULL;
    return arena_adopt(arena, json_incref(owned), release, err);
}

json_t *json_keep(Arena *arena, json_t *value, Error *err)
{
    uint64_t cost;
    return json_keep_measured(arena, value, &cost, err);
}

bool json_put(json_t *object, const char *key, json_t *value, Error *err)
{
    if (json_object_set_new(object, key, value) != 0)
        return fail_memory(err);
    return true;
}

bool json_push(json_t *array, json_t *value, Error *err)
{
    if (json_array_append_new(array, value) != 0)
        return fail_memory(err);
    return true;
}

json_t *json_text(const char *bytes)
{
    AUTO_ARENA Arena scratch = {0};
    Error ignored;
    return json_string(text_from_bytes(&scratch, bytes, strlen(bytes), &ignored));
}

json_t *json_printable(const char *text)
{
    char printable[2 * sizeof(Error)];
    return json_text(text_printable(text, printable, sizeof printable));
}

json_t *json_member(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

bool json_string_is(const json_t *value, const char *text)
{
    return json_is_string(value) && !strcmp(json_string_value(value), text);
}

static bool refuse_member(const json_t *object, const char *key, const char *expected, ErrorKind kind, Error *err)
{
    const json_t *value = json_object_get(object, key);
    if (!value)
        return fail(err, "\"%s\" is missing; expected %s", key, expected);
    AUTO_FREE char *found = json_write(value, 0, err);
    if (!found)
        return false;
    const char *ellipsis = strlen(found) > 80 ? "..." : "";
    return fail_as(err, kind, "\"%s\" is %.80s%s; expected %s", key, found, ellipsis, expected);
}

bool json_unexpected(const json_t *object, const char *key, const char *expected, Error *err)
{
    return refuse_member(object, key, expected, ERROR_DAMAGED, err);
}

bool json_unsupported(const json_t *object, const char *key, const char *expected, Error *err)
{
    return refuse_member(object, key, expected, ERROR_UNSUPPORTED, err);
}

static bool is_int_within(const json_t *value, int64_t low, int64_t high)
{
    return json_is_integer(value) && json_integer_value(value) >= low && json_integer_value(value) <= high;
}

bool json_get_int(const json_t *object, const char *key, int64_t low, int64_t high, int64_t *out, Error *err)
{
    const json_t *value = json_object_get(object, key);
    *out = json_integer_value(value);
    if (is_int_within(value, low, high))
        return true;
    char expected[80];
    if (low == high)
        snprintf(expected, sizeof expected, "%" PRId64, low);
    else
        snprintf(expected, sizeof expected, "an integer from %" PRId64 " to %" PRId64, low, high);
    return json_unexpected(object, key, expected, err);
}

bool json_get_int_or(const json_t *object, const char *key, int64_t low, int64_t high, int64_t fallback, int64_t *out,
                     Error *err)
{
    *out = fallback;
    if (!json_member(object, key))
        return true;
    return json_get_int(object, key, low, high, out, err);
}

bool json_get_ints(const json_t *object, const char *key, int64_t low, int64_t high, size_t count, int64_t *out,
                   Error *err)
{
    const json_t *array = json_object_get(object, key);
    bool valid = json_is_array(array) && json_array_size(array) == count;
    for (size_t i = 0; i < count; i++) {
        valid &= is_int_within(json_array_get(array, i), low, high);
        out[i] = json_integer_value(json_array_get(array, i));
    }
    if (valid)
        return true;
    char expected[96];
    snprintf(expected, sizeof expected, "%zu integers from %" PRId64 " to %" PRId64, count, low, high);
    return json_unexpected(object, key, expected, err);
}

bool json_get_bool_or(const json_t *object, const char *key, bool fallback, bool *out, Error *err)
{
    const json_t *value = json_member(object, key);
    *out = value ? json_is_true(value) : fallback;
    if (!value || json_is_boolean(value))
        return true;
    return json_unexpected(object, key, "true or false", err);
}

static json_t *get_typed(const json_t *object, const char *key, json_type type, const char *expected, Error *err)
{
    json_t *value = json_object_get(object, key);
    if (value && json_typeof(value) == type)
        return value;
    json_unexpected(object, key, expected, err);
    return NULL;
}

const char *json_get_string(const json_t *object, const char *key, Error *err)
{
    return json_string_value(get_typed(object, key, JSON_STRING, "a string", err));
}

const char *json_get_string_or(const json_t *object, const char *key, const char *fallback, Error *err)
{
    return json_member(object, key) ? json_get_string(object, key, err) : fallback;
}

json_t *json_get_object(const json_t *object, const char *key, Error *err)
{
    return get_typed(object, key, JSON_OBJECT, "an object", err);
}

json_t *json_get_array(const json_t *object, const char *key, Error *err)
{
    return get_typed(object, key, JSON_ARRAY, "an array", err);
}
