/* What the commands of qfs share. */
#pragma once

#include "include/qfs.h"
#include "lib/catalog.h"
#include "lib/jobs/settings.h"

typedef struct {
    Arena *arena;
    Options *options;
    const qfs_storage *storage; /* NULL for the filesystem */
    char **operands;
    int operand_count;
    JobSettings settings;      /* the flags that jobs have too */
    const char *settings_text; /* those flags as the text that the library takes */
    bool wants_json, wants_hash, wants_npy;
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
/* Opens a catalog that must have a model at its top, and prints that model's warnings to standard error. */
Catalog *command_open_model(Invocation *call, const char *source, Error *err);

/* Runs the whole program. `storage` is where the models are, or NULL for the filesystem. */
int command_main(int argc, char **argv, const qfs_storage *storage);
