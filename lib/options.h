/* The -o options that mount.qfs and qfs share. */
#pragma once

#include "base/list.h"
#include "kernels/simd.h"

typedef struct {
    Arena arena;
    const char *variant, *base;
    List layouts; /* the text of each layout= */
    uint64_t cache_size;
    unsigned threads;
    SimdLevel simd;
    float f8q8_divisor;
    bool verify;
    bool expects_no_checksums; /* so their absence is no warning */
    bool variant_is_optional;  /* it applies only to a source that leaves a choice */
    bool push;
    bool follow_links; /* trust symlinks that leave the model */
    bool is_shared;    /* other users will see the model */
} Options;

Options options_default(void);
void options_free(Options *options);

/* Gets an option that is not one of the above. */
typedef bool OtherOption(void *context, const char *option, Error *err);
/* Applies a comma-separated list, in which `\,` is a comma. Without `other`, an unknown option fails. */
bool options_parse(Options *options, const char *text, OtherOption *other, void *context, Error *err);
/* Fails with a message that lists the known options. */
bool options_unknown(const char *option, Error *err);

extern const char options_help[];
