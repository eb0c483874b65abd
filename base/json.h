/* Reads and writes JSON as Python does, on top of jansson.
 *
 * jansson rejects NaN, Infinity, integers past 64 bits, \u0000 in keys and lone surrogates. json_parse() turns each
 * into a marked string (see text.h) and json_write() turns it back, so every value survives a round trip. */
#pragma once

#include <jansson.h>

#include "base/arena.h"

typedef enum {
    JSON_LAST_KEY_WINS, /* as in Python */
    JSON_UNIQUE_KEYS,
} JsonKeys;

/* LIMIT_JSON_VALUES counts containers by the memory that they take. */
enum { JSON_ARRAY_COST = 2, JSON_OBJECT_COST = 4, JSON_VALUE_BYTES = 64 };
uint64_t json_cost(json_t *value);
/* Calls arena_charge() for a value that joins a kept one. */
bool json_charge(Arena *arena, json_t *value, Error *err);

/* Returns a new reference. An error gives the line and column. A leading byte order mark is skipped. */
json_t *json_parse(const char *text, size_t size, JsonKeys keys, Error *err);
/* Returns valid JSON (or Python's, if a marked number is in it) to be freed, with a final newline if indented. */
char *json_write(const json_t *value, unsigned indent, Error *err);

/* Gives the reference to the arena. NULL counts as an allocation that failed. */
json_t *json_keep(Arena *arena, json_t *value, Error *err);
/* Works like json_keep(), and also gives the value's json_cost(). */
json_t *json_keep_measured(Arena *arena, json_t *value, uint64_t *cost, Error *err);
/* Sets a member, taking the reference. A NULL object or value counts as an allocation that failed. */
bool json_put(json_t *object, const char *key, json_t *value, Error *err);
bool json_push(json_t *array, json_t *value, Error *err);
/* Returns a string of exactly these bytes, which are valid UTF-8 but not yet text in the sense of text.h. */
json_t *json_text(const char *bytes);
/* Returns a string that shows a message or a path as a terminal would. */
json_t *json_printable(const char *text);

/* Returns the member, or NULL if it is absent or null, or if `object` is not an object. */
json_t *json_member(const json_t *object, const char *key);
/* Returns whether the value is a string, and not a number that json_parse() has marked. */
bool json_is_text(const json_t *value);
bool json_string_is(const json_t *value, const char *text);

/* These read typed members. Each error names the key, what was found and what was expected. The `_or` forms give the
 * fallback for a member that is absent or null. */
bool json_get_int(const json_t *object, const char *key, int64_t low, int64_t high, int64_t *out, Error *err);
bool json_get_int_or(const json_t *object, const char *key, int64_t low, int64_t high, int64_t fallback, int64_t *out,
                     Error *err);
bool json_get_bool_or(const json_t *object, const char *key, bool fallback, bool *out, Error *err);
const char *json_get_string(const json_t *object, const char *key, Error *err);
const char *json_get_string_or(const json_t *object, const char *key, const char *fallback, Error *err);
json_t *json_get_object(const json_t *object, const char *key, Error *err);
json_t *json_get_array(const json_t *object, const char *key, Error *err);
/* Reads an array of exactly `count` integers. */
bool json_get_ints(const json_t *object, const char *key, int64_t low, int64_t high, size_t count, int64_t *out,
                   Error *err);
/* Fails with `"key" is <found>; expected <expected>`. */
bool json_unexpected(const json_t *object, const char *key, const char *expected, Error *err);
/* Fails with the same text but as ERROR_UNSUPPORTED, for a setting that a writer may well have meant. */
bool json_unsupported(const json_t *object, const char *key, const char *expected, Error *err);

#define AUTO_JSON __attribute__((cleanup(json_decrefp)))
