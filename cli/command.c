#include "cli/command.h"

#include "io/local_storage.h"
#include "program/log.h"

Catalog *command_open_catalog(Invocation *call, const char *source, Error *err)
{
    return catalog_open(call->runtime, &local_storage, source, call->options, call->arena, err);
}

Catalog *command_open_model(Invocation *call, const char *source, Error *err)
{
    Catalog *catalog = command_open_catalog(call, source, err);
    if (!catalog || !catalog_require_top(catalog, "name one variant's file, or pass -o variant=NAME", err))
        return NULL;
    log_warnings(catalog->top);
    return catalog;
}
