/* What Nunchaku's converter does to the layers of each diffusers class. Nothing in a file shows it. */
#pragma once

#include <stdbool.h>

enum { MAX_ORIGINALS = 3 };

typedef struct {
    /* A module's name is `block`, a number, a dot and `stored`. Without a `block`, it ends in a dot and `stored`. */
    const char *block;
    const char *stored;
    const char *originals[MAX_ORIGINALS]; /* equal parts of its rows; none if it keeps its name */
    bool is_shifted;
    unsigned interleaved; /* the parts of a modulation layer */
    const char *after;    /* the layer whose columns come before its own in the original */
} NunchakuRule;

typedef struct {
    const char *name;
    const NunchakuRule *rules; /* up to an empty one */
    bool lists_every_layer;
} NunchakuClass;

/* Returns NULL if qfs does not know the class. */
const NunchakuClass *nunchaku_class(const char *name);
/* Returns NULL if no rule matches the module. */
const NunchakuRule *nunchaku_rule(const NunchakuClass *class, const char *module);
