/* The options that mount.qfs, qfs and the library share. */
#pragma once

#include "base/names.h"
#include "io/open_state.h"

typedef struct {
    Arena arena;
    RuntimeOptions runtime;
    OpenOptions open;
    /* These are about the model that was named, and not about its base or its components. */
    const char *variant, *revision, *base, *mmproj;
    List adapters;     /* each PATH or PATH@STRENGTH, in the order given */
    NameTable choices; /* the first value of each option that chooses data */
    /* Several sources have these options, so variant= and revision= apply only to those that leave such a choice. A
     * diff makes sure that each applies to one. */
    bool are_shared;
    bool push, direct;
    List of_runtime, of_model; /* the text of each that was given, for a program that passes them on */
} Options;

Options options_default(void);
void options_free(Options *options);
/* Returns the name of an option that chooses data and was given, or NULL. */
const char *options_first_choice(const Options *options);

/* A scope says what an option is about. */
typedef enum { OPTIONS_RUNTIME = 1, OPTIONS_MODEL = 2, OPTIONS_MOUNT = 4, OPTIONS_ALL = 7 } OptionScope;

/* This is called for an option that is not one of those in the scope. */
typedef bool OtherOption(void *context, const char *option, Error *err);
/* Applies a comma-separated list, in which `\,` is a comma. Without `other`, an unknown option fails. */
bool options_parse(Options *options, const char *text, OptionScope scope, OtherOption *other, void *context,
                   Error *err);
/* Fills a list with the items of such a text, without their escapes. */
bool options_split(const char *text, List *items, Arena *arena, Error *err);
/* Joins the items into such a text, with escapes. */
const char *options_join(const List *items, Arena *arena, Error *err);
/* Parses a size such as 64M or 2GB, whose units are powers of 1024. */
bool options_parse_size(const char *value, uint64_t *size, Error *err);
/* Fails with a message that lists the options in the scope. */
bool options_unknown(const char *option, OptionScope scope, Error *err);

extern const char options_help[];
