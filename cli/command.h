/* What the commands of qfs share. */
#pragma once

#include "lib/catalog.h"
#include "lib/listing.h"

typedef enum { NAMES_UNSAID, NAMES_STORED, NAMES_CHECKPOINT } Names;
typedef enum { SORT_UNSAID, SORT_RMSE, SORT_RELATIVE, SORT_MAX, SORT_NAME } Sorting;
typedef enum { BY_TENSOR, BY_LAYER, BY_ROLE } Grouping;

typedef struct {
    Arena *arena;
    Options *options;
    const Storage *storage;
    Runtime *runtime;
    char **operands;
    int operand_count;
    ElementType dtype; /* TYPE_UNKNOWN unless --dtype was given */
    bool keeps_plain;  /* --dtype keep */
    Names names;
    Sorting sorting;
    Grouping grouping;
    List globs;       /* of --only */
    const char *html; /* the report's path, or NULL */
    bool wants_json, wants_hash, wants_npy, wants_single_file;
    bool has_findings; /* set by a command: exit with 1, though nothing failed */
} Invocation;

bool command_info(Invocation *call, Error *err);
bool command_ls(Invocation *call, Error *err);
bool command_cat(Invocation *call, Error *err);
bool command_diff(Invocation *call, Error *err);
bool command_verify(Invocation *call, Error *err);
bool command_export(Invocation *call, Error *err);
bool command_compress(Invocation *call, Error *err);

Catalog *command_open_catalog(Invocation *call, const char *source, Error *err);
/* The same, but there must be a model at the top. Its warnings go to standard error. */
Catalog *command_open_model(Invocation *call, const char *source, Error *err);
/* Fills a list of Listed, under those names. Fails with the reason if there is no checkpoint to list. */
bool command_list(const Invocation *call, const Model *model, Names names, List *listing, Error *err);
/* Whether the name is one of --only's, as all are without it. */
bool command_selects(const Invocation *call, const char *name);
/* The first of those globs that matches nothing in a listing, or NULL. */
const char *command_idle_glob(const Invocation *call, const List *listing);
/* Keeps those of a listing, and fails if a glob matches none. */
bool command_select(const Invocation *call, List *listing, Error *err);

/* Verifies a list of Checksum, with a progress bar. */
bool command_check_sums(const List *checksums, Error *err);

/* The whole program. `storage` is where models are. */
int command_main(int argc, char **argv, const Storage *storage);
