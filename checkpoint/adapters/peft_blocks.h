/* BD-LoRA, in which one factor of a module is block-diagonal, and is saved without its zeros. */
#pragma once

#include "checkpoint/adapters/merge.h"

/* The setting "use_bdlora". All zeros is an adapter without it. */
typedef struct {
    int64_t count;
    const json_t *in_a, *in_b; /* lists of texts; a module has that factor in blocks if its path contains one */
} PeftBlocks;

bool peft_read_blocks(const Merge *merge, PeftBlocks *blocks);
/* Puts the zeros back, if the module at `path` has such a factor. */
bool peft_expand_blocks(Merge *merge, const PeftBlocks *blocks, const char *path, Update *update);
