/* How byte-level BPE models split text before merging. GGUF keeps only a name for it, tokenizer.ggml.pre. */
#pragma once

#include "base/json.h"

typedef struct {
    const char *name;
    const char *pattern; /* NULL for GPT-2's, which the ByteLevel step has built in */
    bool splits_digits;
    bool composes;       /* normalizes to NFC */
    bool ignores_merges; /* for a word that is in the vocabulary */
    bool adds_bos;       /* unless the metadata says otherwise */
} Pretokenizer;

/* NULL if the name is unknown. */
const Pretokenizer *pretokenizer_named(const char *name);
/* The "pre_tokenizer" of tokenizer.json: a new reference, or NULL. */
json_t *pretokenizer_to_json(const Pretokenizer *pretokenizer);
