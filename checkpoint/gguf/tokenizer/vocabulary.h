/* What a GGUF header says of its vocabulary. The long lists stay in the file. */
#pragma once

#include "checkpoint/gguf/tokenizer/pretokenizers.h"
#include "formats/containers/gguf_metadata.h"

typedef enum {
    VOCABULARY_BYTE_LEVEL,
    VOCABULARY_SENTENCEPIECE, /* BPE whose merges follow from the scores */
    VOCABULARY_GEMMA4,        /* the same with its merges listed */
    VOCABULARY_UNIGRAM,
    VOCABULARY_WORDPIECE,
    VOCABULARY_UNKNOWN,
} VocabularyKind;

typedef enum { ROLE_BOS, ROLE_EOS, ROLE_UNKNOWN, ROLE_PADDING, ROLE_SEPARATOR, ROLE_MASK, ROLE_COUNT } Role;

enum { TOKEN_NORMAL = 1, TOKEN_UNKNOWN, TOKEN_CONTROL, TOKEN_USER_DEFINED, TOKEN_UNUSED };

/* The items of an array in the header. */
typedef struct {
    Span span;
    uint64_t count;
    GgufType type;
} Items;

typedef struct {
    const GgufMetadata *metadata;
    VocabularyKind kind;
    const Pretokenizer *pretokenizer; /* of a byte-level vocabulary */
    Items tokens, types, scores, merges, character_map;
    int64_t ids[ROLE_COUNT]; /* -1 for none. WordPiece's CLS is the BOS, and its SEP the EOS too. */
    bool adds_bos, adds_eos;
    bool composes, adds_space, drops_extra_spaces;
    int64_t context_length; /* or 0 */
} Vocabulary;

/* If no tokenizer can be made of the header, this fails with the reason. */
bool vocabulary_describe(const GgufMetadata *metadata, const char *default_pretokenizer, Vocabulary *vocabulary,
                         Error *err);
/* Tells whether the vocabulary is RoBERTa's or XLM-R's, which put two separators between the texts of a pair. */
bool vocabulary_is_roberta(const Vocabulary *vocabulary);
/* Reads the next score from a cursor on `scores`. */
float vocabulary_next_score(const Vocabulary *vocabulary, Cursor *cursor);

/* These two serve any header, also one that vocabulary_describe() refuses. */

/* The id that the header gives, or that llama.cpp assumes for this kind of vocabulary; -1 for none. */
int64_t vocabulary_role_id(const GgufMetadata *metadata, Role role);
/* The ids of the tokens with these short texts; -1 for one that is absent. */
bool vocabulary_find(const GgufMetadata *metadata, const char *const *texts, size_t count, int64_t *ids, Error *err);
