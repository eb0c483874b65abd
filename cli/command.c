#include "cli/command.h"

#include <fnmatch.h>
#include <string.h>

#include "cli/progress.h"
#include "lib/checksums.h"
#include "program/log.h"

Catalog *command_open_catalog(Invocation *call, const char *source, Error *err)
{
    return catalog_open(call->runtime, call->storage, source, call->options, call->arena, err);
}

Catalog *command_open_model(Invocation *call, const char *source, Error *err)
{
    Catalog *catalog = command_open_catalog(call, source, err);
    if (!catalog || !catalog_require_top(catalog, "name one variant's file, or pass -o variant=NAME", err))
        return NULL;
    log_warnings(catalog->top);
    return catalog;
}

bool command_list(const Invocation *call, const Model *model, Names names, List *listing, Error *err)
{
    if (names != NAMES_CHECKPOINT)
        return listing_make(model, listing, call->arena, err);
    return model->checkpoint
               ? listing_of_checkpoint(model, listing, call->arena, err)
               : fail_as(err, ERROR_UNSUPPORTED,
                         "%s has no faithful checkpoint: %s; --names stored gives its tensors as they are",
                         call->operands[0], model->checkpoint_error);
}

static bool matches(const char *glob, const char *name)
{
    return !fnmatch(glob, name, 0) || !strcmp(glob, name);
}

bool command_selects(const Invocation *call, const char *name)
{
    list_each (const char, glob, &call->globs) {
        if (matches(glob, name))
            return true;
    }
    return !call->globs.count;
}

const char *command_idle_glob(const Invocation *call, const List *listing)
{
    list_each (const char, glob, &call->globs) {
        bool has_match = false;
        list_each (const Listed, listed, listing)
            has_match = has_match || matches(glob, listed->name);
        if (!has_match)
            return glob;
    }
    return NULL;
}

bool command_select(const Invocation *call, List *listing, Error *err)
{
    const char *glob = command_idle_glob(call, listing);
    if (glob)
        return fail_as(err, ERROR_NOT_FOUND, "%s: no tensor matches %s", call->operands[0], glob);
    size_t kept = 0;
    list_each (Listed, listed, listing) {
        if (command_selects(call, listed->name))
            listing->items[kept++] = listed;
    }
    listing->count = kept;
    return true;
}

bool command_check_sums(const List *checksums, Error *err)
{
    progress_begin("checking sums", checksums_bytes(checksums));
    const bool do_match = checksums_verify(checksums, progress_add, err);
    progress_end();
    return do_match;
}
