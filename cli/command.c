#include "cli/command.h"

#include "io/local_storage.h"
#include "lib/api/storage.h"
#include "program/log.h"

Catalog *command_open_catalog(Invocation *call, const char *source, Error *err)
{
    const Storage *storage = call->storage ? storage_adapt(call->storage, call->arena, err) : &local_storage;
    if (!storage)
        return NULL;
    Runtime *runtime = runtime_create(&call->options->runtime, call->arena, err);
    if (!runtime)
        return NULL;
    return catalog_open(runtime, storage, source, call->options, call->arena, err);
}

Catalog *command_open_model(Invocation *call, const char *source, Error *err)
{
    Catalog *catalog = command_open_catalog(call, source, err);
    if (!catalog || !catalog_require_top(catalog, "name one variant's file, or pass -o variant=NAME", err))
        return NULL;
    log_warnings(catalog->top);
    return catalog;
}
