#include "cli/command.h"

#include "lib/manifest.h"

Catalog *command_open_catalog(Invocation *call, const char *source, Error *err)
{
    Runtime *runtime = runtime_create(call->options, call->arena, err);
    return runtime ? catalog_open(runtime, source, call->arena, err) : NULL;
}

Catalog *command_open_model(Invocation *call, const char *source, Error *err)
{
    Catalog *catalog = command_open_catalog(call, source, err);
    if (!catalog ||
        (!catalog->top && !catalog_fail_with_choices(catalog, "name one variant's file, or pass -o variant=NAME", err)))
        return NULL;
    manifest_log_warnings(catalog->top);
    return catalog;
}
