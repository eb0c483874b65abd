/* A scheme is a way to quantize a module: it takes the module's arrays from a store, whatever container filled that,
 * and makes a tensor of them. The table of schemes is in schemes.c. */
#pragma once

#include "tensor/model.h"

#define TYPES_ANY (~(TypeSet)0)
#define TYPES_FP8 (TYPE_BIT(TYPE_E8M0) - TYPE_BIT(TYPE_E4M3))
#define TYPES_E8M0 (TYPE_BIT(TYPE_E8M0) | TYPE_BIT(TYPE_U8))
#define TYPES_INTEGER (TYPE_BIT(TYPE_UNKNOWN) - TYPE_BIT(TYPE_BOOL))
#define TYPES_INTEGER_CODES (TYPE_BIT(TYPE_U64) - TYPE_BIT(TYPE_U8)) /* 64-bit integers are indices */
#define TYPES_CODES (TYPES_INTEGER_CODES | TYPES_FP8 | TYPE_BIT(TYPE_UNKNOWN))

typedef struct Scheme Scheme;

/* A model that is being opened, as one scheme sees it. */
typedef struct {
    const Scheme *scheme;
    Model *model;
    Store *store;
    const json_t *settings; /* NULL unless a "quant_method" declares the scheme */
    const char *file;       /* the file that has the settings */
    Error *err;
} Quantized;

/* An array that gives a scheme away. */
typedef struct {
    const char *ending; /* of its name: whole words, unless it starts with '_' or '.' */
    TypeSet types;
    const char *sibling; /* if set, the name must also exist with this ending */
} Sign;

enum { MAX_SIGNS = 5, MAX_SETTINGS_FILES = 2 };

struct Scheme {
    const char *name;  /* its "quant_method", and the manifest's format; NULL if qfs only recognizes it */
    const char *title; /* in messages */

    /* These show that the scheme was used, so that its parts never pass for weights. */
    Sign signs[MAX_SIGNS];
    const char *settings_files[MAX_SETTINGS_FILES], *header_key;

    const char *alias;           /* optional: another "quant_method" */
    const char *known_settings;  /* the keys that it understands, as for settings_review() */
    const char *overrides_key;   /* optional: the key of a map from modules to their own settings */
    const char *known_overrides; /* the keys that it understands in those */

    /* Adds a tensor for each module that it recognizes among the arrays that are not taken. */
    bool (*take)(const Quantized *quantized);
    /* Optional: for a scheme that is declared otherwise than by a "quant_method". */
    bool (*is_declared)(const Folder *folder, const json_t *config, const Store *store);
    /* Optional: whether the array shows a module that needs no settings. Such a module is read in any model. */
    bool (*describes_itself)(const Array *array);
    bool has_single_files; /* each file is a whole model, and a folder often has several */
    /* A matrix of these types that is left over has lost its scales; an integer one only if it is a weight. */
    TypeSet code_types;
};
