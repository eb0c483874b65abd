/* How byte-level BPE models split text before merging. GGUF keeps only a name for it, tokenizer.ggml.pre. */
#pragma once

#include "base/json.h"

enum { MAX_PATTERNS = 6 };

typedef struct {
    const char *names; /* each between spaces */
    /* Each splits what those before have left. None means GPT-2's, which the ByteLevel step has built in. */
    const char *patterns[MAX_PATTERNS];
    bool splits_digits;
    bool ignores_merges; /* for a word that is in the vocabulary */
    /* Unless the metadata says otherwise: */
    bool composes; /* normalizes to NFC */
    bool adds_bos, adds_eos;
} Pretokenizer;

/* NULL if the name is unknown. */
const Pretokenizer *pretokenizer_named(const char *name);
/* The "pre_tokenizer" of tokenizer.json: a new reference, or NULL. */
json_t *pretokenizer_to_json(const Pretokenizer *pretokenizer);
