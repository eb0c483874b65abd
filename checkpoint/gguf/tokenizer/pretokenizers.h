/* How byte-level BPE models split text before merging. GGUF keeps only a name for it, tokenizer.ggml.pre. */
#pragma once

#include "base/json.h"

enum { MAX_PATTERNS = 6 };

typedef struct {
    const char *names; /* each has a space on both sides */
    /* Each pattern splits what the earlier ones left. None means GPT-2's, which is built into ByteLevel. */
    const char *patterns[MAX_PATTERNS];
    bool splits_digits;
    bool ignores_merges; /* for a word that is in the vocabulary */
    /* The metadata can override these. */
    bool composes; /* normalizes to NFC */
    bool adds_bos, adds_eos;
} Pretokenizer;

/* Returns NULL if the name is unknown. */
const Pretokenizer *pretokenizer_named(const char *name);
/* The "pre_tokenizer" of tokenizer.json: a new reference, or NULL. */
json_t *pretokenizer_to_json(const Pretokenizer *pretokenizer);
