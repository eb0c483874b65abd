/* A Python pickle, parsed as data. Nothing is imported or called: a name is only text, and a call is only recorded. */
#pragma once

#include "base/list.h"
#include "io/span.h"

/* A class or a function. */
typedef struct {
    const char *name; /* with its module, as in "collections.OrderedDict" */
    enum {
        CALL_RECORDED,     /* a call gives a PICKLE_OBJECT */
        CALL_GIVES_DICT,   /* if its only argument, if any, is a default factory or a list of pairs */
        CALL_GIVES_ITSELF, /* its one argument */
    } call;
    int meaning, detail; /* the caller's; 0 for a name that it did not list */
} PickleGlobal;

typedef enum {
    PICKLE_NONE,
    PICKLE_BOOLEAN, /* in `integer` */
    PICKLE_INTEGER,
    PICKLE_STRING,
    PICKLE_SKIPPED, /* a float, bytes, an integer past 64 bits, or a string too long to be a name */
    PICKLE_GLOBAL,
    PICKLE_TUPLE,
    PICKLE_LIST,
    PICKLE_SET,
    PICKLE_DICT,       /* its items are keys and values in turn, repeats included */
    PICKLE_PERSISTENT, /* its items are those of its id */
    PICKLE_OBJECT,
} PickleKind;

/* An object's items are all that it would be made from. After these come its keyword arguments, its state, and the
 * lists and dicts of items that were added to it, as far as it has them. */
enum { OBJECT_CALLEE, OBJECT_ARGUMENTS, OBJECT_EXTRAS };

/* Values may be shared, and may contain themselves. */
typedef struct PickleValue {
    PickleKind kind;
    unsigned marks; /* the caller's, for its walks */
    union {
        int64_t integer;
        const char *text;
        const PickleGlobal *global;     /* also of an object */
        struct PickleValue *attributes; /* of a dict, or NULL */
    };
    List items;
} PickleValue;

typedef struct {
    PickleValue *root;
    List persistent; /* each PICKLE_PERSISTENT that it made */
    uint64_t bytes;
} Pickle;

/* Parses the pickle that the span starts with. `globals` ends with an empty one. */
bool pickle_parse(Span span, const PickleGlobal *globals, Pickle *pickle, Arena *arena, Error *err);

/* Returns item `index` if there is one of that kind, and otherwise NULL. `value` may be NULL. */
PickleValue *pickle_item(const PickleValue *value, size_t index, PickleKind kind);
/* Returns the last value that a dict has under a string, if it is of that kind. `dict` may be any value. */
PickleValue *pickle_member(const PickleValue *dict, const char *key, PickleKind kind);
