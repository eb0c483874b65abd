/* The keys of an image LoRA. Each is the name of a module, and a suffix that says what the tensor is to that module. */
#pragma once

#include "checkpoint/adapters/merge.h"

typedef enum {
    KEY_UP,
    KEY_DOWN,
    KEY_MID,
    KEY_UP_BIAS,
    KEY_HADA_1_A,
    KEY_HADA_1_B,
    KEY_HADA_1_CORE,
    KEY_HADA_2_A,
    KEY_HADA_2_B,
    KEY_HADA_2_CORE,
    KEY_LOKR_1,
    KEY_LOKR_1_A,
    KEY_LOKR_1_B,
    KEY_LOKR_2,
    KEY_LOKR_2_A,
    KEY_LOKR_2_B,
    KEY_LOKR_2_CORE,
    KEY_ALPHA,
    KEY_DORA_SCALE,
    KEY_MAGNITUDE_VECTOR,
    KEY_DIFF,
    KEY_BIAS_DIFF,
    KEY_KINDS,
} KeyKind;

typedef struct {
    const char *module;
    const Tensor *tensors[KEY_KINDS]; /* NULL for those that it lacks */
} ModuleKeys;

/* Fills a list of ModuleKeys. Refuses an unknown suffix, and leaves out another component's keys with a warning. */
bool image_keys_read(Merge *merge, List *modules);
/* Takes a tensor of floats that must be there. It then counts as used. */
const Tensor *image_keys_require(Merge *merge, const ModuleKeys *keys, KeyKind kind);
