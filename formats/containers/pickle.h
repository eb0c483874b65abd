/* A Python pickle, parsed as data. Nothing is imported or called: a name that is not listed is an error, and a call
 * is only recorded. */
#pragma once

#include "base/list.h"
#include "io/span.h"

typedef struct {
    const char *module, *name;
    enum {
        CALL_REFUSED,
        CALL_RECORDED,
        CALL_GIVES_DICT,  /* an empty one, without arguments */
        CALL_GIVES_FIRST, /* argument */
    } call;
    int meaning, detail; /* the caller's */
} PickleGlobal;

typedef enum {
    PICKLE_NONE,
    PICKLE_BOOL,
    PICKLE_INTEGER,
    PICKLE_FLOAT,
    PICKLE_STRING,
    PICKLE_TUPLE,
    PICKLE_LIST,
    PICKLE_DICT,
    PICKLE_GLOBAL,
    PICKLE_PERSISTENT,
    PICKLE_CALL
} PickleKind;

/* Values may be shared, and may contain themselves. */
typedef struct {
    PickleKind kind;
    union {
        int64_t integer;
        const char *text;
        const PickleGlobal *global; /* also of a call */
    };
    List items; /* a call's arguments, or a persistent id's tuple; a dict's keys and values in turn, repeats included */
} PickleValue;

/* `globals` ends with an empty one. */
const PickleValue *pickle_parse(Span span, const PickleGlobal *globals, Arena *arena, Error *err);

/* Item `index`, if there is one of that kind. */
const PickleValue *pickle_item(const PickleValue *value, size_t index, PickleKind kind);
