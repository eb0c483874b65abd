#include "lib/selection.h"

#include <fnmatch.h>
#include <string.h>

bool selection_list(const Model *model, const char *source, Names names, List *listing, Arena *arena, Error *err)
{
    if (names != NAMES_CHECKPOINT)
        return listing_make(model, listing, arena, err);
    if (!model->checkpoint)
        return fail_as(err, ERROR_UNSUPPORTED,
                       "%s has no faithful checkpoint: %s; --names stored gives its tensors as they are", source,
                       model->checkpoint_error);
    return listing_of_checkpoint(model, listing, arena, err);
}

static bool matches(const char *glob, const char *name)
{
    return !fnmatch(glob, name, 0) || !strcmp(glob, name);
}

bool selection_has(const List *globs, const char *name)
{
    list_each (const char, glob, globs) {
        if (matches(glob, name))
            return true;
    }
    return globs->count == 0;
}

bool selection_check(const List *globs, const char *source, const List *listing, Error *err)
{
    list_each (const char, glob, globs) {
        bool has_match = false;
        list_each (const ListedTensor, listed, listing)
            has_match = has_match || matches(glob, listed->name);
        if (!has_match)
            return fail_as(err, ERROR_NOT_FOUND, "%s: no tensor matches %s", source, glob);
    }
    return true;
}

bool selection_apply(const List *globs, const char *source, List *listing, Error *err)
{
    if (!selection_check(globs, source, listing, err))
        return false;
    size_t kept = 0;
    list_each (ListedTensor, listed, listing) {
        if (selection_has(globs, listed->name))
            listing->items[kept++] = listed;
    }
    listing->count = kept;
    return true;
}
