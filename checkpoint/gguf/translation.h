/* The steps that turn a GGUF file into a Hugging Face checkpoint, by a mapping. Each takes the settings and tensors
 * that it accounts for. Whatever is left over could change the model, so it withholds the checkpoint. */
#pragma once

#include "architectures/gguf/mapping.h"
#include "checkpoint/checkpoint.h"
#include "formats/containers/gguf_metadata.h"

enum { MAX_SETTING = 1 << 24, MAX_HEAD_WIDTH = 4096, MAX_LAYERS = 1024 };

/* What a formula's names of tensors refer to. */
typedef struct {
    const char *stored_prefix;
    int64_t layer;      /* -1 outside the layers */
    const char *suffix; /* ".weight", ".bias" or "" */
} Position;

typedef struct {
    const Model *file; /* the language model, or its vision file */
    Model *model;      /* always the language model */
    Checkpoint *checkpoint;
    const char *stored_name; /* of the architecture, in the file */
    const char *gguf_name;   /* llama.cpp's name for it */
    const char *model_type;
    const GgufMapping *mapping;

    json_t *settings;      /* the keys under the architecture's name, without it */
    json_t *untaken;       /* those of them that no step has read */
    json_t *settings_read; /* if set, collects those that are read, for a message */
    json_t *facts;         /* names that formulas can use besides the definitions and the config */
    const json_t *base;    /* the original's config, or NULL */
    json_t *config;

    NameTable tensors;                /* the file's, by the names that the mappings use */
    const Tensor *first_left_out;     /* of those that are no part of the language model, or NULL */
    const char *default_pretokenizer; /* what "default" stands for in tokenizer.ggml.pre, or NULL */

    NameTable operands;    /* tensors that formulas know by a bare name */
    NameTable definitions; /* of Setting */
    NameTable formulas;    /* of FormulaNode, by text: those parsed so far */
    Position position;
    const char *layer_prefixes[MAX_LAYERS]; /* those that have been needed */
    NameTable taken;                        /* tensors: the stored ones, and the parts cut from fused ones */
    Arena *scratch;
    Error *err;
} Translation;

/* The caller has set `file`, `model`, `checkpoint`, `scratch` and `err`. */
bool gguf_start_translation(Translation *translation);
/* Puts the common definitions in force, and then the mapping's, if there is one. */
bool gguf_use_definitions(Translation *translation, const GgufMapping *mapping);

/* Takes a setting, or gives NULL. A key gets the architecture's name before it, unless it starts with "tokenizer.". */
json_t *gguf_take_setting(Translation *translation, const char *key);
/* Takes a positive setting. An absent one gives the fallback. */
bool gguf_take_real(Translation *translation, const char *key, double fallback, double *out);
/* A setting of the base, or NULL. Dots lead into objects. */
json_t *gguf_base_setting(const Translation *translation, const char *path);
/* A setting of the base's rotary embedding, however its version of transformers nests that; or NULL. */
json_t *gguf_base_rope(const Translation *translation, const char *key);

enum { WORD_BYTES = 96 };
/* Copies the next of a list of words into `word`, and moves past it. Returns false after the last. */
bool gguf_next_word(const char **words, char word[WORD_BYTES]);
/* Whether the text fits one of a list of shell patterns. A NULL list has none. */
bool gguf_matches_any(const char *patterns, const char *text);
