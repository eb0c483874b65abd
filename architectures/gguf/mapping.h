/* How llama.cpp holds a model type, as data. docs/architecture.md describes the language of the formulas. */
#pragma once

#include <stdbool.h>

/* A key of the config, or a name for other formulas to use. In a key, dots lead into objects and % is each layer's
 * number. The value `none` sets nothing, and the key "" only checks. Lists end with an empty one. */
typedef struct {
    const char *name, *formula;
} Setting;

/* A module's weight. If `has_bias` is true, the same formula over the stored biases gives its bias. A % in the name
 * stands for each index of the first axis. The value `none` adds nothing, and the name "" drops a tensor. The name "."
 * is for a parameter whose name ends with the layer's number. */
typedef struct {
    const char *name, *formula, *has_bias;
    bool is_parameter; /* all names are whole, without .weight added */
} TensorRule;

/* A scope says where rules apply. Without a `count` they apply once. With one they apply in each layer, and the layer's
 * number and a dot then follow each prefix. */
typedef struct {
    const char *stored_prefix, *prefix, *count;
    const char *only; /* a formula; the layers for which it is false are left out, and so are their numbers */
} Scope;

/* A section applies a list of rules in a scope, if there is no `when` or that formula is true. */
typedef struct {
    const Scope *scope;
    const char *module; /* starts each name */
    const TensorRule *rules;
    const char *when;
} Section;

typedef enum {
    ROPE_WHOLE_HEAD,
    ROPE_PARTIAL,
    ROPE_LONG,             /* partial, with long and short factors in place of other scaling */
    ROPE_FULL_LAYERS,      /* scaled only in the layers without a window */
    ROPE_PROPORTIONAL,     /* as ROPE_FULL_LAYERS, but scaled by leaving frequencies out */
    ROPE_PARTIAL_BY_LAYER, /* as ROPE_FULL_LAYERS, and each kind of layer rotates its own share of a head */
    ROPE_NONE,
} RopeKind;

enum { MAX_SETTING_LISTS = 6, MAX_SECTIONS = 16 };

/* How a vision file's mapping changes that of its language model. */
typedef struct {
    const char *model_type;
    const char *old_prefix, *prefix; /* of its tensors */
    const Setting *settings;         /* further settings, from the language model's own metadata */
    const Setting *preprocessor;     /* preprocessor_config.json, from the vision file's metadata */
} LanguagePart;

typedef struct {
    const char *gguf_names; /* this and other lists of words are separated by spaces */
    const char *class_name;
    const char *when;
    int precedence; /* decides between several mappings that apply */
    /* Among the definitions, and among the settings, a later list overrides an earlier one. */
    const Setting *definitions[MAX_SETTING_LISTS];
    const Setting *settings[MAX_SETTING_LISTS];
    Section sections[MAX_SECTIONS];
    const char *ignored; /* patterns of metadata keys that say nothing more, or nothing true */
    const char *lost;    /* config keys that the converter drops, and a base model supplies */
    RopeKind rope;
    bool has_interleaved_heads; /* the converter interleaved the halves of each q and k head */
    bool has_norms_plus_one;
    LanguagePart language;
} GgufMapping;

/* The first list has the definitions that all mappings may use, and the second has the config keys of YaRN. */
extern const Setting gguf_definitions[], gguf_yarn_settings[];
