/* BD-LoRA, in which one factor of a module is block-diagonal, and is saved without its zeros. */
#pragma once

#include "checkpoint/adapters/merge.h"

/* "use_bdlora". All zeros is an adapter without it. */
typedef struct {
    int64_t count;
    const json_t *in_a, *in_b; /* lists of texts, of which the path of a module with that factor in blocks has one */
} PeftBlocks;

bool peft_read_blocks(const Merge *merge, PeftBlocks *blocks);
/* Puts the zeros back, if the module at `path` has such a factor. */
bool peft_expand_blocks(Merge *merge, const PeftBlocks *blocks, const char *path, Update *update);
