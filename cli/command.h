/* What the commands of qfs share. */
#pragma once

#include "lib/catalog.h"
#include "lib/listing.h"

typedef struct {
    Arena *arena;
    Options *options;
    Runtime *runtime;
    char **operands;
    int operand_count;
    ElementType dtype; /* TYPE_UNKNOWN unless --dtype was given */
    bool wants_json, wants_hash;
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
