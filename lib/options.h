/* The options that mount.qfs, qfs and the library share. */
#pragma once

#include "io/tenant.h"

typedef struct {
    Arena arena;
    RuntimeOptions runtime;
    TenantOptions tenant;
    const char *variant, *base, *mmproj, *adapter; /* of the model that was named, and not of its base or components */
    bool variant_is_optional;                      /* it applies only to a source that leaves a choice */
    bool push, direct;
} Options;

Options options_default(void);
void options_free(Options *options);

/* What an option is about. */
typedef enum { OPTIONS_RUNTIME = 1, OPTIONS_MODEL = 2, OPTIONS_MOUNT = 4, OPTIONS_ALL = 7 } OptionScope;

/* Gets an option that is not one of those in the scope. */
typedef bool OtherOption(void *context, const char *option, Error *err);
/* Applies a comma-separated list, in which `\,` is a comma. Without `other`, an unknown option fails. */
bool options_parse(Options *options, const char *text, OptionScope scope, OtherOption *other, void *context,
                   Error *err);
/* Such as 64M or 2GB, in powers of 1024. */
bool options_parse_size(const char *value, uint64_t *size, Error *err);
/* Fails with a message that lists the options in the scope. */
bool options_unknown(const char *option, OptionScope scope, Error *err);

extern const char options_help[];
