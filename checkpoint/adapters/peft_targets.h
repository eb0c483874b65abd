/* Which modules PEFT adapts, by its config. It ignores the tensors of any other, where a merge would apply them. */
#pragma once

#include "base/names.h"
#include "checkpoint/adapters/merge.h"
#include "checkpoint/adapters/pattern.h"

typedef struct {
    bool are_known; /* false if the config leaves them to PEFT, or has an expression that qfs cannot match */
    PatternSet targeted, excluded, saved;
    PatternSet layers;    /* their numbers as names; empty for all layers */
    NameTable full_paths; /* the entries of a list of targets, which need not be in those layers */
} PeftTargets;

bool peft_read_targets(Merge *merge, PeftTargets *targets);
/* Fails, naming the setting, if PEFT would leave the module at `path` alone. */
bool peft_check_target(Merge *merge, const PeftTargets *targets, const char *path);
