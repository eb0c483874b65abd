/* How a converter other than llama.cpp's departs from it, as data. A file is first put into llama.cpp's terms, and then
 * the usual mappings apply. */
#pragma once

#include "architectures/gguf/mapping.h"

/* A name in the file, and the one that the mappings use. Lists end with an empty one. */
typedef struct {
    const char *stored, *usual;
} Renaming;

/* The changes are made in the order of the fields. Keys are without the architecture's name, and lists of patterns are
 * separated by spaces. */
typedef struct {
    const char *gguf_names; /* patterns of the architectures that it applies to */
    const char *when;       /* a formula that must also be true, if there is one */

    const char *read_as;         /* llama.cpp's name for the architecture */
    const char *absent_if_empty; /* patterns of keys that may be 0, and of tensors that may have no elements */
    const Renaming *keys;        /* a file that has both names must give them one value */
    const Renaming *tensors;     /* of each layer, without "blk.N." */
    const Setting *settings;     /* keys to write; the value `none` changes nothing */
    const char *ignored;         /* patterns of keys that say nothing more about the language model */
    const char *left_out;        /* patterns of tensors that are no part of the language model */
    const char *pretokenizer;    /* what "default" stands for in tokenizer.ggml.pre */
} GgufDialect;

/* Every row that applies is used, in order, and sees what the earlier ones changed. An empty row ends the list. */
extern const GgufDialect gguf_dialects[];
