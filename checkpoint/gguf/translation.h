/* The steps that turn a GGUF model into a Hugging Face checkpoint. Each takes the settings and tensors that it
 * accounts for. Whatever is left over could change the model, so it withholds the checkpoint. */
#pragma once

#include "architectures/gguf.h"
#include "checkpoint/checkpoint.h"
#include "formats/containers/gguf_metadata.h"

enum { MAX_SETTING = 1 << 24, MAX_HEAD_WIDTH = 4096 };

typedef struct {
    Model *model;
    Checkpoint *checkpoint;
    const char *model_type;
    const GgufMapping *mapping;
    json_t *settings; /* the keys under the architecture's name, without it, that no step has taken */
    json_t *config;
    NameTable taken; /* tensors */
    Arena *scratch;
    Error *err;
} Translation;

/* Each takes a positive setting. An absent one gives the fallback, unless that is 0. */
bool gguf_take_count(Translation *translation, const char *key, int64_t fallback, int64_t *out);
bool gguf_take_real(Translation *translation, const char *key, double fallback, double *out);
/* Takes a float tensor that must exist and have the shape. A NULL name fails and leaves the error alone. */
const Tensor *gguf_take_tensor(Translation *translation, const char *name, const Shape *shape);
/* An integer that an earlier step put in the config, or 0. */
int64_t gguf_configured(const Translation *translation, const char *name);
