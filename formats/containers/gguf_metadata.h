/* The key/value pairs of a GGUF header. Long values stay in the file until someone asks for them. */
#pragma once

#include "base/json.h"
#include "base/names.h"
#include "io/cursor.h"

typedef enum {
    GGUF_U8,
    GGUF_I8,
    GGUF_U16,
    GGUF_I16,
    GGUF_U32,
    GGUF_I32,
    GGUF_F32,
    GGUF_BOOL,
    GGUF_STRING,
    GGUF_ARRAY,
    GGUF_U64,
    GGUF_I64,
    GGUF_F64,
    GGUF_TYPE_COUNT,
} GgufType;

typedef struct {
    const char *key; /* in GgufMetadata.shown */
    GgufType type;
    GgufType item_type; /* of an array */
    uint64_t count;
    Span span; /* of the whole value, with its length or count */
} GgufValue;

typedef struct {
    /* All pairs, as strict JSON. A long value is an object that describes it, and a number that JSON lacks is a
     * string. */
    json_t *shown;
    NameTable values; /* of GgufValue */
    List strings;     /* those of them that are a string */
} GgufMetadata;

bool gguf_read_metadata(Cursor *cursor, uint64_t count, Arena *arena, GgufMetadata *metadata);
/* Reads a string as text (see text.h). `what` names it if it is longer than `limit`. */
char *gguf_read_text(Cursor *cursor, const char *what, uint64_t limit, Arena *arena);
/* Returns the items of an array, without the type and the count that come before them. */
Span gguf_items_of(const GgufValue *array);
/* Reads a whole array of numbers or booleans, into the form that a short one has in `shown`. */
json_t *gguf_read_numbers(const GgufValue *value, Arena *arena, Error *err);
/* Returns the shortest decimal that rounds to the float, so that 1e-5f reads as 1e-5. */
double gguf_shortest_decimal(float value);
