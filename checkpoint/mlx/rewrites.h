/* Finds and applies the rules of an MLX mapping, each of which makes one of the original's tensors from stored ones. */
#pragma once

#include "architectures/mlx.h"
#include "checkpoint/gguf/translation.h"

typedef struct {
    const Rewrite *rule;                          /* NULL if none is about the tensor */
    const Tensor *operands[MAX_REWRITE_OPERANDS]; /* the tensor is one of them */
} RewriteMatch;

/* Fails if a rule is about the tensor, but an operand is missing or of another rank. */
bool rewrite_find(Translation *translation, const MlxMapping *mapping, const Tensor *tensor, RewriteMatch *match);
/* Adds the result to the checkpoint. `name` is the first operand's, with the start that the original has. */
bool rewrite_apply(Translation *translation, const RewriteMatch *match, const char *name);
