/* The totals that `qfs info` shows: a model's tensors, parameters and bytes, in all and for each encoding. */
#pragma once

#include "base/json.h"
#include "base/names.h"
#include "tensor/model.h"

/* The tensors of one encoding, or of all. */
typedef struct {
    const char *encoding;
    uint64_t tensors, parameters, stored_bytes;
} Share;

/* It starts as all zeros, but for the arena. */
typedef struct {
    Arena *arena;
    Share total;
    List shares;
    NameTable shares_by_encoding;
    uint64_t dense_bytes[FLOAT_OUTPUTS];
} Summary;

typedef struct {
    const char *encoding; /* it must outlive the summary */
    uint64_t parameters, stored_bytes;
    unsigned integer_bytes; /* of one element, which it has in every view; 0 for floats */
} CountedTensor;

bool summary_count(Summary *summary, const CountedTensor *tensor, Error *err);
/* Adds the totals to a JSON object. Its "encodings" have the one with the most parameters first. */
bool summary_put(Summary *summary, json_t *object, Error *err);
